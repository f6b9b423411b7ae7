"""Which class the probe runs, and what it says of tensors that do not fit that class."""

import pytest
import transformers

import dtype_lint
from dtype_lint.weights.misfit import Misfit
from tests.support import tiny_models
from tests.support.checkpoints import config_of, load, noise, save
from tests.support.reference_run import probe_result
from tests.support.running import verdict_but_for_text

AUTO_MAP = {"auto_map": {"AutoModelForCausalLM": "modeling_x.XForCausalLM"}}


def changed(name, folder, change=lambda tensors: tensors, config=None):
    tiny_models.save(name, tiny_models.build(name), folder)
    return save(folder, change(load(folder)), config_of(folder) | (config or {}))


def without(*parts):
    return lambda tensors: {name: each for name, each in tensors.items() if not any(part in name for part in parts)}


def base_only(prefix):
    return lambda tensors: {name.removeprefix(prefix): each for name, each in tensors.items() if prefix in name}


@pytest.mark.parametrize(
    ("config", "is_stand_in"),
    [
        (AUTO_MAP | {"architectures": ["XForCausalLM"]}, True),
        (AUTO_MAP | {"architectures": None}, True),
        (AUTO_MAP | {"architectures": ["MistralForCausalLM"]}, True),
        ({"architectures": ["XForCausalLM"]}, True),
        (AUTO_MAP, False),
        (AUTO_MAP | {"scale_emb": 1e7}, True),
        (AUTO_MAP | {"scale_emb": 1, "rope_scaling": {"rope_type": "linear", "factor": 2.0}}, False),
        ({"scale_emb": 1e7}, False),
        ({"auto_map": {"AutoTokenizer": ["x.X", None]}, "architectures": None}, False),
    ],
)
def test_a_stock_class_only_stands_in_for_a_repos_own_code(config, is_stand_in, tmp_path):
    result = probe_result(changed("llama", tmp_path, config=config))
    assert (result.is_stand_in, bool(result.skipped)) == (is_stand_in, is_stand_in)
    assert any("cannot rule them out" in skipped.reason for skipped in result.skipped) == is_stand_in


def test_a_pass_says_that_the_repos_own_code_was_not_run(tmp_path):
    config = {"auto_map": {"AutoModelForCausalLM": "m.GraniteForCausalLM"}, "embedding_multiplier": 12}
    config |= {"model_type": "granite", "architectures": ["GraniteForCausalLM"]}
    report = dtype_lint.check(changed("mistral", tmp_path, config=config), "fp16", probe=True)
    assert verdict_but_for_text(report) == "pass"
    assert any("own code, which was not run" in sentence for sentence in report.assumptions)


@pytest.mark.parametrize(("name", "prefix"), [("roberta", "roberta."), ("xlm-roberta", "roberta."), ("vit", "vit.")])
def test_a_base_model_runs_though_its_config_names_a_head(name, prefix, tmp_path):
    result = probe_result(changed(name, tmp_path, base_only(prefix)))
    assert (result.skipped, result.misfits, result.unused) == ([], [], [])
    assert any("base model with no head" in remark for remark in result.remarks)


@pytest.mark.parametrize("change", [without("lm_head"), base_only("model.")])
def test_a_causal_lm_needs_its_untied_head_unless_it_is_published_for_embeddings(change, tmp_path):
    folder = changed("llama", tmp_path, change)
    result = probe_result(folder)
    assert (result.inputs, result.misfits) == ([], [Misfit("lm_head.weight", None, (300, 32))])
    (folder / "modules.json").write_text("[]")
    assert probe_result(folder).skipped == []


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("llama", ["layers.1."]),
        ("llama", ["layers.0.mlp.up_proj.weight", "model.norm"]),
        ("llama-yarn-tied", ["embed_tokens"]),
        ("xlm-roberta", ["classifier"]),
        ("qwen3-moe", ["layers.1.mlp.experts.3."]),
        ("qwen3-moe", ["layers.1."]),
        ("mixtral", ["layers.0.block_sparse_moe.experts.1.w3"]),
        ("gpt-oss", ["layers.1.mlp.experts.down_proj"]),
        ("gemma3-vision", ["layers.1.mlp.fc1"]),
        ("vit", ["layer.1.output"]),
    ],
)
def test_missing_tensors_are_listed_under_the_names_and_shapes_that_they_had(name, parts, tmp_path):
    whole = load(changed(name, tmp_path / "whole"))
    folder = changed(name, tmp_path / "cut", without(*parts))
    result = probe_result(folder)
    assert set(result.misfits) == {Misfit(key, None, whole[key].shape) for key in whole.keys() - load(folder).keys()}
    assert result.misfits
    assert result.skipped


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("llama", "model.layers.1.self_attn.k_proj.weight"),
        ("llama", "model.embed_tokens.weight"),
        ("qwen3-moe", "model.layers.1.mlp.experts.2.up_proj.weight"),
        ("gpt-oss", "model.layers.1.mlp.experts.gate_up_proj"),
    ],
)
def test_a_misshapen_tensor_is_listed(name, tensor, tmp_path):
    whole = load(changed(name, tmp_path / "whole"))[tensor]
    cut = whole[..., :-1].copy()
    result = probe_result(changed(name, tmp_path / "cut", lambda tensors: tensors | {tensor: cut}))
    assert result.misfits == [Misfit(tensor, cut.shape, whole.shape)]


def test_a_parameter_that_is_never_read_may_be_left_out_on_purpose(tmp_path):
    result = probe_result(changed("xlnet", tmp_path, without("mask_emb", "1.rel_attn.seg_embed", "1.ff.layer_1.bias")))
    assert {(misfit.tensor, bool(misfit.doubt)) for misfit in result.misfits} == {
        ("transformer.layer.1.ff.layer_1.bias", False),
        ("transformer.layer.1.rel_attn.seg_embed", True),
    }


@pytest.mark.parametrize(
    ("rows", "config", "expected"),
    [(48, {}, [("model.layers.1.feed_forward.w3.weight", False)]), (96, {}, [(None, True)]), (48, AUTO_MAP, [])],
)
def test_a_tensor_under_another_name(rows, config, expected, tmp_path):
    def rename(tensors):
        return without("1.mlp.up_proj.weight")(tensors) | {"model.layers.1.feed_forward.w3.weight": noise(rows, 32)}

    result = probe_result(changed("llama", tmp_path, rename, config))
    assert [(misfit.stored_as, bool(misfit.doubt)) for misfit in result.misfits] == expected
    assert result.skipped


def test_a_layout_that_is_not_known_may_have_its_own_names(tmp_path):
    def pack(tensors):
        codes = {"model.layers.1.mlp.up_proj.weight._data": noise(48, 128).astype("uint8")}
        return without("1.mlp.up_proj.weight")(tensors) | codes

    assert probe_result(changed("llama", tmp_path, pack)).misfits == []


def test_a_model_that_cannot_be_run_is_still_held_against_the_loader(monkeypatch, tmp_path):
    monkeypatch.setattr("dtype_lint.observe.probe.probe_model.InputEncoder", None)
    result = probe_result(changed("gemma3-vision", tmp_path, without("mlp.fc1.weight")))
    assert (result.inputs, bool(result.skipped)) == ([], True)
    assert {(misfit.tensor.endswith("mlp.fc1.weight"), misfit.doubt) for misfit in result.misfits} == {(True, None)}


def test_a_config_that_holds_an_infinity_is_read(tmp_path):
    sizes = {"hidden_size": 32, "num_heads": 4, "head_dim": 16, "n_groups": 1, "state_size": 8, "chunk_size": 16}
    config = transformers.Mamba2Config(vocab_size=300, num_hidden_layers=1, **sizes)
    transformers.Mamba2ForCausalLM(config).save_pretrained(tmp_path)
    result = probe_result(tmp_path)
    assert (result.skipped, result.overflows, result.peak.value < 1000) == ([], [], True)
