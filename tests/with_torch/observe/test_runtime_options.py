"""--attention, --norms and what transformers keeps in fp32, against true fp16 runs."""

import pytest
import torch
import transformers

import dtype_lint
from dtype_lint.knowledge.hardware import hardware
from dtype_lint.util.globs import KeptInFp32
from tests.support import tiny_models
from tests.support.downloads import downloaded_or_skip
from tests.support.reference_run import Reference, first_tensor
from tests.support.running import cli, serious, verdict_but_for_text


def downloaded(repo):
    return downloaded_or_skip(
        repo, allow_patterns=["*.json", "*.txt", "*.model", "model.safetensors"], ignore_patterns="*/*"
    )


def is_finite_in_fp16(folder, attention):
    reference = Reference(folder)
    model = type(reference.model).from_pretrained(folder, dtype=torch.float16, attn_implementation=attention)
    with torch.no_grad():
        return all(first_tensor(model(**batch.arguments)).isfinite().all() for batch in reference.batches)


def gpt2_with_scores_of(score, folder, **settings):
    """Constant queries and keys, whose product before scaling is `score` for every pair of tokens."""
    config = transformers.GPT2Config(
        vocab_size=300, n_embd=32, n_layer=1, n_head=2, bos_token_id=1, eos_token_id=2, **settings
    )
    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel(config)
    model.transformer.h[0].attn.c_attn.bias.data[:64] = (score / 16) ** 0.5
    return tiny_models.save("gpt2", model, folder)


@pytest.mark.parametrize(
    ("score", "settings", "verdict"),
    [(1e5, {}, "fail"), (5.5e4, {}, "warn"), (2e4, {}, "pass"), (1e5, {"reorder_and_upcast_attn": True}, "pass")],
)
def test_eager_attention_is_judged_as_the_models_own_code_runs_it(score, settings, verdict, tmp_path):
    folder = gpt2_with_scores_of(score, tmp_path, **settings)
    report = dtype_lint.check(folder, "fp16", probe=True, attention="eager")
    assert verdict_but_for_text(report) == verdict
    assert {finding.rule for finding in serious(report)} <= {"attention-score-overflow"}
    assert is_finite_in_fp16(folder, "eager") == (verdict != "fail")
    if not settings:
        assert report.probe.peak.value == pytest.approx(score, rel=0.02)


def test_scores_that_overflow_are_in_the_verdicts_line_and_on_the_card(tmp_path):
    folder = gpt2_with_scores_of(1e5, tmp_path)
    line = cli("check", folder, "-t", "fp16", "--probe", "--output-format", "concise").stdout.splitlines()[-1]
    row = next(row for row in cli("card", folder, "--probe").stdout.splitlines() if row.startswith("| fp16"))
    for text in (line, row):
        # Its tokenizer has no English words, which keeps it from a pass.
        assert ("unproven" in text, "eager attention would overflow" in text) == (True, True)
    assert "none with eager" in row
    assert is_finite_in_fp16(folder, "sdpa")


def bert_with_embeddings(values, folder):
    model = tiny_models.build("bert")
    embeddings = model.base_model.embeddings
    for table in (embeddings.position_embeddings, embeddings.token_type_embeddings):
        table.weight.data.zero_()
    embeddings.word_embeddings.weight.data[:] = values
    return tiny_models.save("bert", model, folder)


@pytest.mark.parametrize(
    ("values", "rule"),
    [
        (torch.linspace(-300, 300, 32), "norm-square-overflow"),
        # A LayerNorm subtracts the mean before it squares.
        (torch.linspace(290, 310, 32), None),
        # With no variance, only the epsilon of 1e-12 keeps the norm from dividing by zero.
        (torch.ones(32), "epsilon-underflow"),
    ],
)
def test_a_layer_norm_in_fp16(values, rule, tmp_path):
    folder = bert_with_embeddings(values, tmp_path)
    report = dtype_lint.check(folder, "fp16", probe=True, norms="fp16")
    assert {finding.rule for finding in serious(report)} == ({rule} if rule else set())
    assert verdict_but_for_text(dtype_lint.check(folder, "fp16", probe=True)) == "pass"
    assert rule or any("An epsilon is zero in fp16" in sentence for sentence in report.assumptions)
    centred = (values - values.mean()).half()
    in_fp16 = centred / (centred.square().mean() + 1e-12).sqrt()
    assert torch.allclose(in_fp16.float(), torch.layer_norm(values, [32], eps=1e-12), atol=0.01) == (rule is None)


def test_the_modules_kept_for_t5_are_those_that_from_pretrained_runs_in_fp32(tmp_path):
    folder = tiny_models.save("t5", tiny_models.build("t5"), tmp_path)
    model = transformers.T5ForConditionalGeneration.from_pretrained(folder, dtype=torch.float16)
    [kept] = [kept for kept in hardware().engines["transformers"].keeps_fp32 if "t5" in kept.model_types]
    matches, in_fp32 = KeptInFp32([], kept.modules).match, set()
    # Every other module only hands values on.
    kinds = (torch.nn.Linear, *(type(part) for part in (*model.decoder.block[0].layer, model.decoder.block[0])))
    modules = {module: name for name, module in model.named_modules() if isinstance(module, kinds)}

    def see(module, _, output):
        if first_tensor(output).dtype == torch.float32:
            in_fp32.add(modules[module])

    for module in modules:
        module.register_forward_hook(see)
    ids = torch.arange(8)[None]
    model(input_ids=ids, decoder_input_ids=ids)
    assert in_fp32 == set(filter(matches, modules.values()))
    assert "encoder.block.1.layer.0" in in_fp32


@pytest.mark.parametrize(("matrix", "works"), [("wo", True), ("wi", False)])
def test_transformers_excuses_only_what_it_keeps_in_fp32(matrix, works, tmp_path):
    model = tiny_models.build("t5")
    weight = getattr(model.encoder.block[1].layer[1].DenseReluDense, matrix).weight.data
    weight *= 6e4 / weight.abs().max()
    folder = tiny_models.save("t5", model, tmp_path)
    assert verdict_but_for_text(dtype_lint.check(folder, "fp16", probe=True)) == "fail"
    report = dtype_lint.check(folder, "fp16", probe=True, engine="transformers")
    assert verdict_but_for_text(report) == ("pass" if works else "fail")
    assert is_finite_in_fp16(folder, "eager") == works
    assert any("DenseReluDense.wo in fp32" in sentence for sentence in report.assumptions)


@pytest.mark.hub
def test_pythia_fails_only_with_eager_attention():
    folder = downloaded("EleutherAI/pythia-70m")
    report = dtype_lint.check(folder, "fp16", probe=True, attention="eager")
    assert (verdict_but_for_text(report), report.findings[0].rule) == ("fail", "attention-score-overflow")
    assert not is_finite_in_fp16(folder, "eager")
    fused = dtype_lint.check(folder, "fp16", probe=True)
    assert (verdict_but_for_text(fused), fused.probe.score_overflow > 4e5) == ("pass", True)


@pytest.mark.hub
def test_flan_t5_passes_in_transformers():
    folder = downloaded("google/flan-t5-small")
    assert verdict_but_for_text(dtype_lint.check(folder, "fp16", probe=True, engine="transformers")) == "pass"
    assert is_finite_in_fp16(folder, "eager")


@pytest.mark.hub
def test_whisper_small_fails_with_norms_in_fp16():
    report = dtype_lint.check(downloaded("openai/whisper-small"), "fp16", probe=True, run=False, norms="fp16")
    assert (report.verdict, report.findings[0].rule) == ("fail", "norm-square-overflow")
