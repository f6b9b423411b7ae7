"""transformers has no draft layers. These synthetic ones are built from its modules, and wired as SGLang wires them."""

import copy

import pytest
import torch

import dtype_lint
from tests.support import tiny_models
from tests.support.pattern_run import compared_rows, is_close, lively, pattern_run
from tests.support.running import only, serious, verdict_but_for_text
from tests.with_torch.observe.run.test_against_transformers import IDS
from tests.with_torch.observe.run.test_released_forms import rewrite, saved

FAMILIES = ["deepseek-v3", "deepseek-v3.2", "glm5", "glm4-moe-lite", "glm4-moe", "qwen3-next", "qwen3.5", "qwen3.5-moe"]
LAYER = "model.layers.2"


class Draft(torch.nn.Module):
    def __init__(self, model, *, has_copies):
        super().__init__()
        config, width = model.config, model.config.hidden_size
        is_qwen = config.model_type.startswith("qwen")
        # A stack of just one layer, which gives that its mask and its rotation.
        self.stack = copy.deepcopy(model.model)
        self.stack.layers = self.stack.layers[-1:]
        if is_qwen:
            self.stack.config.layer_types = ["full_attention"]
        self.enorm, self.hnorm = copy.deepcopy(model.model.norm), copy.deepcopy(model.model.norm)
        self.projection = torch.nn.Linear(2 * width, width, bias=False)
        self.head = copy.deepcopy(model.lm_head)
        lively(self)
        layer = "mtp.layers.0" if is_qwen else f"model.layers.{config.num_hidden_layers}"
        ends = ["mtp.pre_fc_norm_embedding", "mtp.pre_fc_norm_hidden", "mtp.fc", "mtp.norm"]
        if not is_qwen:
            ends = [f"{layer}.{name}" for name in ("enorm", "hnorm", "eh_proj", "shared_head.norm")]
        self.stored = dict(zip(ends, [self.enorm, self.hnorm, self.projection, self.stack.norm], strict=True))
        self.stored[layer] = self.stack.layers[0]
        if has_copies:
            self.stored |= {f"{layer}.embed_tokens": self.stack.embed_tokens, f"{layer}.shared_head.head": self.head}
        else:
            self.stack.embed_tokens, self.head = model.model.embed_tokens, model.lm_head

    def forward(self, hidden, ids):
        both = [self.enorm(self.stack.embed_tokens(ids[:, 1:])), self.hnorm(hidden[:, :-1])]
        embedded = self.projection(torch.cat(both, -1))
        return self.head(self.stack(inputs_embeds=embedded, use_cache=False).last_hidden_state)


def with_draft(name, folder, edit=lambda _: None):
    model = saved(name, folder)
    draft = Draft(model, has_copies=name in ("deepseek-v3", "glm4-moe"))

    def store(tensors):
        tensors.clear()
        for prefix, module in ({"model": model.model, "lm_head": model.lm_head} | draft.stored).items():
            tensors |= {f"{prefix}.{key}": values.clone() for key, values in module.state_dict().items()}
        edit(tensors)

    rewrite(folder, lambda config: config.update(num_nextn_predict_layers=1), store)
    return model, draft


def enlarge(layer):
    """Both matrices stay within fp16, and their result does not."""

    def edit(tensors):
        tensors[f"{layer}.mlp.shared_experts.up_proj.weight"] *= 30
        tensors[f"{layer}.mlp.shared_experts.down_proj.weight"][5] *= 3000

    return edit


@pytest.mark.parametrize("name", FAMILIES)
def test_each_module_matches(name, tmp_path, monkeypatch):
    model, draft = with_draft(name, tmp_path)
    monkeypatch.setattr("dtype_lint.observe.run.draft.ops.is_output", lambda _: False)  # so that a shared head runs
    facts, computed = pattern_run(tmp_path, IDS, monkeypatch)
    main, ours = facts.instances
    assert (ours.drafts_for, ours.trust, facts.runs[ours].skipped) == (main, (None, None), [])
    assert main.weights | ours.weights == set(main.model.weights)
    inputs, theirs = [torch.tensor([ids]) for ids in (IDS[:5][::-1], IDS)], {}
    for prefix, stored in draft.stored.items():
        for path, module in stored.named_modules(prefix=prefix):
            module.register_forward_hook(lambda _, __, output, path=path: theirs.update({path: output}))
    with torch.no_grad():
        logits = torch.cat([draft(model.model(input_ids=ids).last_hidden_state, ids)[0] for ids in inputs])
    *steps, head = [step for step in computed if step.node in ours.nodes]
    modules = [step for step in steps if step.node.op.has_weight and torch.is_tensor(theirs.get(step.node.module))]
    assert len(modules) > 10
    assert [
        each.node.module for each in modules if not is_close(compared_rows(each.output), theirs[each.node.module])
    ] == []
    assert is_close(head.output.values.max(axis=0), logits.amax(0))  # it keeps only the extreme logits
    bounds = dict(facts.bounds[1].values())
    assert all((abs(step.output.values) <= bounds[step.node].peak * 1.001).all() for step in modules)


@pytest.mark.parametrize("name", ["deepseek-v3", "qwen3.5-moe"])
def test_deep_settles_a_draft_layer_and_its_idle_experts(name, tmp_path):
    def loosen(tensors):
        for key, values in tensors.items():
            if key.startswith((LAYER, "mtp")) and key.endswith("down_proj"):
                values *= 100
        if name == "deepseek-v3":
            tensors[f"{LAYER}.mlp.gate.e_score_correction_bias"][0] = -3

    with_draft(name, tmp_path, loosen)
    if name == "deepseek-v3":  # It is published with code of its own, so no bound counts as a proof.
        rewrite(tmp_path, lambda config: config.update(auto_map={"AutoModelForCausalLM": "modeling.Model"}))
    short, deep = (dtype_lint.check(tmp_path, target="fp16", deep=deep) for deep in (False, True))
    assert (short.questions["overflow"].command or "").endswith("--deep"), short.questions["overflow"]
    assert (verdict_but_for_text(deep), deep.run.unreached_experts) == ("pass", [])
    assert deep.run.parts == ["the text model", "the draft layer"]


def test_a_draft_layer_has_a_place_under_bf16_and_is_not_run(tmp_path):
    with_draft("qwen3.5", tmp_path)
    report = dtype_lint.check(tmp_path, target="bf16")
    assert (verdict_but_for_text(report), "mtp.fc" in report.run.module_peaks) == ("pass", False)


def test_an_overflow_is_named_and_is_not_rescaled(tmp_path):
    with_draft("glm4-moe", tmp_path / "in", enlarge(LAYER))
    finding = only(serious(dtype_lint.check(tmp_path / "in", target="fp16")))
    assert (finding.module, finding.channel) == (f"{LAYER}.mlp.shared_experts.down_proj", 5)
    assert (finding.message.endswith("in the draft layer"), "speculative" in finding.effect) == (True, True)
    result = dtype_lint.fix(tmp_path / "in", tmp_path / "out", target="fp16")
    assert (result.outcome, "draft layer" in only(serious(result.before)).not_repairable) == ("unchanged", True)


@pytest.mark.parametrize("damage", ["absent", "misshapen", "nan"])
def test_a_damaged_draft_layer_does_not_hold_up_the_model(damage, tmp_path):
    def edit(tensors):
        values = tensors.pop(name := f"{LAYER}.eh_proj.weight")
        tensors |= {"absent": {}, "misshapen": {name: values[:, 1:].clone()}, "nan": {name: values * torch.nan}}[damage]

    with_draft("deepseek-v3", tmp_path, edit)
    report = dtype_lint.check(tmp_path, target="fp16", deep=True)
    assert (report.run.perplexity > 1, report.questions["overflow"].state) == (True, "open")
    assert "eh_proj" in str([report.run.not_run, report.questions["overflow"].reason])
    assert [finding.rule for finding in serious(report)] == ["non-finite-value"] * (damage == "nan")


@pytest.mark.parametrize("layers", [["model.layers.1"], ["model.layers.1", LAYER]])
def test_the_model_is_still_repaired(layers, tmp_path):
    with_draft("deepseek-v3", tmp_path / "in", lambda tensors: [enlarge(layer)(tensors) for layer in layers])
    result = dtype_lint.fix(tmp_path / "in", tmp_path / "out", target="fp16")
    assert [finding.module.startswith(LAYER) for finding in serious(result.after)] == [True] * len(layers[1:])


def test_the_probe_and_the_reference_leave_it_alone(tmp_path):
    with_draft("qwen3.5", tmp_path, lambda tensors: tensors["mtp.norm.weight"].fill_(-0.99))
    report = dtype_lint.check(tmp_path, target="fp16", probe=True, reference=tmp_path)
    assert (serious(report), report.questions["reference"].state) == ([], "closed")


def test_a_draft_layer_beside_a_tied_model_with_a_tower(tmp_path):
    def add_draft(tensors):
        del tensors["lm_head.weight"]
        for prefix, module in Draft(tiny_models.build("qwen3.5"), has_copies=False).stored.items():
            tensors |= {f"{prefix}.{key}": values.clone() for key, values in module.state_dict().items()}

    def tie(config):
        config["tie_word_embeddings"] = config["text_config"]["tie_word_embeddings"] = True

    saved("qwen3.5-wrapped", tmp_path)
    rewrite(tmp_path, tie, add_draft)
    report = dtype_lint.check(tmp_path, target="fp16")
    assert (serious(report), report.coverage.uncovered, report.run.not_run) == ([], [], [])
    assert "mtp.fc" in report.run.module_peaks
