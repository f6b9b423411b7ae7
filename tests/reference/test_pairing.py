"""--reference: tensors and settings that are on one side only, and references that prove nothing."""

import json

import numpy as np
import pytest

import dtype_lint
from tests.support.checkpoints import BF16, QUANTIZED, config_of, load, noise, save
from tests.support.running import verdict_but_for_text

LLAMA, EXPORT = QUANTIZED / "llama-bf16", QUANTIZED / "ct-fp8-dynamic"
EMBEDDING, HEAD = "model.embed_tokens", "lm_head"


def found(source, reference):
    report = dtype_lint.check(source, reference=reference, run=False)
    return sorted((each.module, each.outcome, each.severity) for each in report.findings if each.evidence != "advisory")


def changed(source, folder, tensors=(), **settings):
    return save(folder, load(source) | dict(tensors), config_of(source) | settings)


@pytest.mark.parametrize(
    ("older", "newer"),
    [
        ("attentions.0.query.weight", "attentions.0.to_q.weight"),
        ("attentions.0.proj_attn.weight", "attentions.0.to_out.0.weight"),
        ("pos_conv_embed.conv.weight_v", "pos_conv_embed.conv.parametrizations.weight.original1"),
    ],
)
def test_a_tensor_that_its_library_renames_is_compared(older, newer, tmp_path):
    values, others = noise(32, 32), {f"block.fc{number}.weight": noise(32, 32) for number in range(4)}
    source = save(tmp_path / "source", others | {older: values})
    assert found(save(tmp_path / "same", others | {newer: values}), source) == []
    assert len(found(save(tmp_path / "damaged", others | {newer: -values}), source)) == 1


def test_a_reference_that_lacks_a_shard_rules_out_a_pass(tmp_path):
    reference = save(tmp_path, load(LLAMA), config_of(LLAMA), shards=3)
    (reference / "model-00002-of-00003.safetensors").unlink()
    for part in (reference, reference / "model-00001-of-00003.safetensors"):
        report = dtype_lint.check(EXPORT, reference=part, run=False)
        assert (verdict_but_for_text(report), report.findings) == ("unproven", [])
        assert "only a part of a model" in report.coverage.skipped[0].reason


def test_a_source_with_no_config_that_lost_a_tensor_does_not_pass(tmp_path):
    tensors = load(LLAMA)
    del tensors["model.norm.weight"]
    report = dtype_lint.check(save(tmp_path, tensors) / "model.safetensors", "bf16", reference=LLAMA, run=False)
    assert verdict_but_for_text(report) != "pass"


def test_the_same_folder_twice_and_the_wrong_order_are_pointed_out(tmp_path):
    assert found(EXPORT, EXPORT / ".." / EXPORT.name) == [("", "itself", "note")]
    assert found(LLAMA, EXPORT) == [("", "reversed", "note")]
    assert found(changed(LLAMA, tmp_path), LLAMA) == []


def test_a_folder_of_several_models_is_refused(tmp_path):
    changed(LLAMA, tmp_path / "original")
    with pytest.raises(dtype_lint.SourceError, match="several models that fit"):
        dtype_lint.check(changed(EXPORT, tmp_path / "out"), reference=tmp_path)


def padded(source, folder, factor=1):
    tensors = load(source)
    names = [f"{module}.weight" for module in (EMBEDDING, HEAD)]
    longer = {name: np.concatenate([tensors[name] * BF16(factor), noise(64, 128)]) for name in names}
    return changed(source, folder, longer, vocab_size=config_of(source)["vocab_size"] + 64)


def test_the_shared_rows_of_a_resized_vocabulary_are_compared(tmp_path):
    assert found(padded(EXPORT, tmp_path / "a"), LLAMA) == [(HEAD, "padded", "note"), (EMBEDDING, "padded", "note")]
    assert (HEAD, "factor", "error") in found(padded(EXPORT, tmp_path / "b", factor=2), LLAMA)
    assert (HEAD, "shortened", "warning") in found(EXPORT, padded(LLAMA, tmp_path / "c"))


def test_a_padded_head_is_compared_with_the_embedding_that_it_was_tied_to(tmp_path):
    tensors = load(LLAMA)
    del tensors[f"{HEAD}.weight"]
    reference = save(tmp_path / "reference", tensors, config_of(LLAMA) | {"tie_word_embeddings": True})
    longer = np.concatenate([tensors[f"{EMBEDDING}.weight"], noise(64, 128)])
    ends = {f"{HEAD}.weight": longer, f"{EMBEDDING}.weight": longer}
    out = changed(LLAMA, tmp_path / "out", ends, vocab_size=len(longer))
    assert found(out, reference) == [(EMBEDDING, "padded", "note")]


@pytest.mark.parametrize(
    ("part", "class_name", "outcome", "severity"),
    [
        ("vision_tower", "LlamaForCausalLM", "lost", "error"),
        ("vision_tower", "LlavaForConditionalGeneration", "lost-with-class", "warning"),
        ("mtp", "LlamaForCausalLM", "lost-draft", "note"),
    ],
)
def test_a_part_that_was_dropped_is_one_finding(part, class_name, outcome, severity, tmp_path):
    tensors = {f"{part}.{name}.weight": noise(8, 8) for name in ("fc", "layers.0.up_proj", "layers.5.up_proj")}
    reference = changed(LLAMA, tmp_path, tensors, architectures=[class_name])
    assert found(EXPORT, reference) == [(part, outcome, severity)]


def test_a_layer_that_was_dropped_from_the_config_too_is_an_error_under_any_class(tmp_path):
    layer = {name.replace(".1.", ".2."): tensor for name, tensor in load(LLAMA).items() if ".1." in name}
    reference = changed(LLAMA, tmp_path, layer, num_hidden_layers=3, architectures=["MistralForCausalLM"])
    assert found(EXPORT, reference) == [("config.json", "changed", "warning"), ("model.layers.2", "lost", "error")]


@pytest.mark.parametrize(("class_name", "lost"), [("XForMaskedLM", 0), ("XForSequenceClassification", 1)])
def test_what_transformers_renames_or_drops_on_loading(class_name, lost, tmp_path):
    gain, bias, head, config = noise(8), noise(8, seed=1), noise(8, 8), {"architectures": [class_name]}
    old = {"LayerNorm.gamma": gain, "LayerNorm.beta": bias, "embed_out.weight": head, "pooler.dense.weight": head}
    new = {"LayerNorm.weight": gain, "LayerNorm.bias": bias, "lm_head.weight": head}
    findings = found(save(tmp_path / "new", new, config), save(tmp_path / "old", old, config))
    assert findings == [("pooler.dense", "lost", "error")] * lost


def test_other_names_do_not_make_another_model(tmp_path):
    renamed = {name.replace("_proj", ""): tensor for name, tensor in load(LLAMA).items()}
    assert found(EXPORT, save(tmp_path, renamed, config_of(LLAMA))) == [("", "other-names", "warning")]


SCALING = {"rope_type": "linear", "factor": 8}


@pytest.mark.parametrize(
    ("written", "messages"),
    [
        (SCALING | {"rope_theta": 5e5}, []),
        (SCALING | {"rope_theta": 1e4}, ["rope_theta is 10000.0 here, and 500000 in the reference"]),
        (
            {"rope_type": "default", "rope_theta": 5e5},
            [f"rope_scaling is none here, and {json.dumps(SCALING)} in the reference"],
        ),
    ],
)
def test_rope_settings_are_compared_across_the_old_and_new_spelling(written, messages, tmp_path):
    reference = changed(LLAMA, tmp_path / "old", rope_parameters=None, rope_theta=500000, rope_scaling=SCALING)
    out = changed(EXPORT, tmp_path / "new", rope_parameters=written)
    findings = dtype_lint.check(out, reference=reference, run=False).findings
    assert [each.message for each in findings if each.rule == "settings-differ"] == messages


def test_each_export_in_a_folder_is_compared_and_reported(tmp_path):
    name = "model.layers.0.mlp.up_proj.weight_scale"
    changed(EXPORT, tmp_path / "a")
    changed(EXPORT, tmp_path / "b", {name: load(EXPORT)[name] * BF16(3)})
    changed(EXPORT, tmp_path / "c", model_type="unheard_of")
    save(tmp_path / "d", {"other.weight": noise(8, 8)}, {"model_type": "other"})
    report = dtype_lint.check(tmp_path, reference=LLAMA)
    assert [each.module for each in report.findings if each.rule == "weight-differs"] == [
        "b/model.layers.0.mlp.up_proj"
    ]
    outputs = report.reference.outputs_by_model
    assert outputs["a"].kl_divergence < outputs["b"].kl_divergence
    assert outputs["c"].not_compared
    assert any("no model to compare" in gap.reason and gap.name.startswith("d/") for gap in report.coverage.skipped)


def test_a_fault_in_one_export_does_not_hide_the_outputs_of_another(tmp_path):
    for name in "ab":
        changed(LLAMA, tmp_path / name, {f"{HEAD}.weight": load(LLAMA)[f"{HEAD}.weight"] * BF16(100)})
    report = dtype_lint.check(tmp_path, reference=LLAMA)
    folded = {each.module: [effect.rule for effect in each.folded] for each in report.findings if each.folded}
    assert folded == {"a/lm_head": ["outputs-differ"], "b/lm_head": ["outputs-differ"]}
