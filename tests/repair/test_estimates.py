"""The estimates that `fix --unsafe-fixes` makes, on faults planted in the real quantizers' checkpoints."""

import fnmatch
import re

import numpy as np
import pytest

import dtype_lint
from tests.support.checkpoints import BF16, E4M3, QUANTIZED, config_of, edited, load, nvfp4_moe, save
from tests.support.repairing import distance, edit_json, error_against_tool, refusal, repaired
from tests.support.running import decoded, only, serious

DOWN, QUERY = "model.layers.1.mlp.down_proj", "model.layers.0.self_attn.q_proj"
EXPERT = "model.layers.1.mlp.experts.2"
SOURCE = QUANTIZED / "llama-bf16"
INPUT_SCALE = {"modelopt-nvfp4-moe": "input_scale", "ct-nvfp4-moe": "input_global_scale"}


def planted(name, tmp_path, change):
    return edited(QUANTIZED / name, tmp_path / "faulty", change)


def estimated(source, **options):
    output, repairs = repaired(source, unsafe_fixes=True, **options)
    repair = only(repairs)
    assert (repair.kind, bool(repair.basis), bool(repair.added_error)) == ("estimate", True, True)
    return output, repair


def percentages(text):
    return [float(figure) / 100 for figure in re.findall(r"([\d.]+)%", text)]


def changed_values(folder, name):
    """The flat positions at which each tensor differs from the fixture's."""
    actual, original = load(folder), load(QUANTIZED / name)
    assert actual.keys() == original.keys()
    places = {key: np.flatnonzero(actual[key].astype(float) != original[key].astype(float)) for key in original}
    return {key: set(found.tolist()) for key, found in places.items() if found.size}


def spoil(tensor, positions, value=np.nan):
    def change(tensors):
        flat = tensors[tensor].reshape(-1)
        flat[positions] = 255 if flat.dtype == np.uint8 else value

    return change


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize(
    ("name", "tensor", "value"),
    [
        ("modelopt-nvfp4", f"{DOWN}.weight_scale", np.nan),
        ("ct-nvfp4", f"{DOWN}.weight_scale", np.nan),
        ("modelopt-nvfp4-stacked", "model.layers.1.mlp.experts.down_proj_weight_scale", np.nan),
        ("ct-mxfp4", f"{DOWN}.weight_scale", np.nan),
        ("ct-fp8-dynamic", f"{DOWN}.weight_scale", np.inf),
        ("ct-w4a16-asym", f"{DOWN}.weight_scale", np.inf),
        ("awq", f"{DOWN}.scales", np.nan),
    ],
)
def test_lost_block_scales_are_estimated_to_about_the_stated_error(name, tensor, value, tiled, tmp_path, request):
    if tiled:
        request.getfixturevalue("small_tiles")
    size = load(QUANTIZED / name)[tensor].size
    positions = np.random.default_rng(0).choice(size, size // 21, replace=False)
    output, repair = estimated(planted(name, tmp_path, spoil(tensor, positions, value)))
    changed = changed_values(output, name)
    assert changed.pop(tensor, set()) <= set(positions.tolist())
    assert not changed
    original = decoded(QUANTIZED / name)
    error = max(distance(values, original[module]) for module, values in decoded(output).items() if values.any())
    stated = percentages(repair.added_error)[0]
    # MXFP4's scales are powers of two, so a few estimates can all be exact.
    assert (0 if name == "ct-mxfp4" else stated / 2) <= error < stated * 2
    assert error_against_tool(output, name) < stated * 2 < 0.2


def test_an_estimate_needs_unsafe_fixes(tmp_path):
    source = planted("modelopt-nvfp4", tmp_path, spoil(f"{DOWN}.weight_scale", [5]))
    assert only(serious(dtype_lint.check(source, "bf16"))).fix.splitlines()[1].endswith("--unsafe-fixes")
    result = dtype_lint.fix(source, tmp_path / "out", "bf16")
    assert (result.outcome, result.fails()) == ("unchanged", True)


@pytest.mark.parametrize(
    ("name", "tensor", "positions", "most"),
    [
        ("modelopt-nvfp4", "weight_scale", slice(3, None, 7), 0),
        ("ct-nvfp4", "weight_scale", slice(3, None, 7), 0.01),
        ("ct-mxfp4", "weight_scale", slice(3, None, 7), 0),
        ("gptq", "scales", slice(3, None, 7), 0.02),
        ("ct-fp8-block", "weight_scale", [1], 0.005),
        ("modelopt-fp8", "weight_scale", [0], 0.005),
        ("ct-w4a16", "weight_scale", slice(None), 0.03),
    ],
)
def test_lost_block_scales_are_taken_from_the_reference(name, tensor, positions, most, tmp_path):
    source = planted(name, tmp_path, spoil(f"{DOWN}.{tensor}", positions))
    output, repair = estimated(source, reference=SOURCE)
    assert "reference" in repair.basis
    assert distance(decoded(output)[DOWN], decoded(QUANTIZED / name)[DOWN]) <= most


def test_a_reference_whose_matrix_differs_is_not_used(tmp_path):
    def shuffle(tensors):
        tensors[f"{DOWN}.weight"] = tensors[f"{DOWN}.weight"][::-1].copy()

    other = edited(SOURCE, tmp_path / "other", shuffle)
    source = planted("modelopt-nvfp4", tmp_path, spoil(f"{DOWN}.weight_scale", [5]))
    result = dtype_lint.fix(source, tmp_path / "out", "bf16", unsafe_fixes=True, dry_run=True, reference=other)
    assert "rest of their row" in only(result.repairs).basis


@pytest.mark.parametrize(
    ("name", "change", "reason"),
    [
        ("ct-w4a16", spoil(f"{DOWN}.weight_scale", slice(None)), "Too few"),
        ("gptq", spoil(f"{DOWN}.scales", [5]), "both signs"),
    ],
)
def test_block_scales_that_nothing_shows_are_not_guessed(name, change, reason, tmp_path):
    assert reason in refusal(planted(name, tmp_path, change), "scale-unusable")


@pytest.mark.parametrize("reference", [None, SOURCE])
def test_a_scale_is_not_estimated_over_nan_codes(reference, tmp_path):
    def change(tensors):
        tensors[f"{DOWN}.weight_scale"][3] = tensors[f"{DOWN}.weight"][3] = np.nan

    source = planted("ct-fp8-dynamic", tmp_path, change)
    result = dtype_lint.fix(source, tmp_path / "out", "bf16", unsafe_fixes=True, reference=reference)
    assert (result.outcome, result.fails()) == ("unchanged", True)


def test_a_scale_is_not_taken_from_the_reference_for_codes_that_are_lost_too(tmp_path):
    def change(tensors):
        tensors[f"{DOWN}.weight_scale"].fill(np.nan)
        tensors[f"{DOWN}.weight_packed"].fill(0)

    source = planted("ct-w4a16", tmp_path, change)
    result = dtype_lint.fix(source, tmp_path / "out", "bf16", unsafe_fixes=True, reference=SOURCE)
    assert (result.outcome, result.fails()) == ("unchanged", True)


def lose(tensor, value):
    return lambda tensors: tensors.pop(tensor) if value is None else tensors[tensor].fill(value)


@pytest.mark.parametrize("value", [None, 0, np.inf, np.nan, 1e-42])
@pytest.mark.parametrize("name", INPUT_SCALE)
def test_an_uncalibrated_expert_gets_the_widest_range_of_its_layer(name, value, tmp_path):
    tensor, original = f"{EXPERT}.down_proj.{INPUT_SCALE[name]}", load(QUANTIZED / name)
    output, repair = estimated(planted(name, tmp_path, lose(tensor, value)))
    peers = [original[peer] for peer in fnmatch.filter(original, tensor.replace(".2.", ".?.")) if peer != tensor]
    written = load(output)[tensor]
    assert written == pytest.approx((min if name.startswith("ct") else max)(peers), rel=1e-6)
    assert (written.dtype, written.shape) == (original[tensor].dtype, original[tensor].shape)
    assert changed_values(output, name).keys() <= {tensor}
    assert percentages(repair.added_error)[0] == pytest.approx(0.095, abs=0.005)
    assert error_against_tool(output, name) < 1e-6


@pytest.mark.parametrize(
    ("name", "tensor", "reference"),
    [
        ("ct-nvfp4-moe", f"{EXPERT}.up_proj.input_global_scale", None),
        ("modelopt-fp8", f"{QUERY}.input_scale", None),
        ("ct-nvfp4", f"{DOWN}.input_global_scale", QUANTIZED / "ct-nvfp4"),
    ],
)
def test_an_input_scale_is_exact_where_a_sibling_or_the_reference_has_it(name, tensor, reference, tmp_path):
    output, _ = estimated(planted(name, tmp_path, lose(tensor, None)), reference=reference)
    assert not changed_values(output, name)


def test_one_expert_of_a_stack_gets_the_widest_range_of_the_others(tmp_path):
    tensor = "model.layers.1.mlp.experts.down_proj_input_scale"
    scales = np.array([1e-3, 0, 3e-3, 2e-3], np.float32)
    output, _ = estimated(planted("modelopt-nvfp4-stacked", tmp_path, lambda tensors: tensors.update({tensor: scales})))
    assert load(output)[tensor] == pytest.approx([1e-3, 3e-3, 3e-3, 2e-3])


def test_an_input_scale_with_no_peer_is_not_guessed(tmp_path):
    source = planted("modelopt-nvfp4", tmp_path, lose(f"{DOWN}.input_scale", 0))
    assert "only calibration" in refusal(source, "scale-unusable", reference=SOURCE, run=False)


def test_an_input_scale_that_the_index_names_is_a_missing_tensor(tmp_path):
    name, tensor = "modelopt-nvfp4-moe", f"{EXPERT}.down_proj.input_scale"
    tensors = load(QUANTIZED / name)
    del tensors[tensor]
    source = save(tmp_path / "faulty", tensors, config_of(QUANTIZED / name), shards=2)
    entry = {tensor: "model-00002-of-00002.safetensors"}
    edit_json(source / "model.safetensors.index.json", lambda index: index["weight_map"].update(entry))
    assert "The index names this tensor" in refusal(source, "scale-missing")


def test_inverted_scales_are_corrected_before_anything_is_estimated_from_them(tmp_path):
    name, tensor = "modelopt-nvfp4-moe", f"{EXPERT}.down_proj.input_scale"

    def change(tensors):
        for each in fnmatch.filter(tensors, "*.input_scale"):
            tensors[each] = 1 / tensors[each]
        del tensors[tensor]

    output, repairs = repaired(planted(name, tmp_path, change), unsafe_fixes=True)
    assert [repair.kind for repair in repairs] == ["correction", "estimate"]
    assert load(output)[tensor] == pytest.approx(load(QUANTIZED / name)[tensor], rel=1)


def test_nothing_is_estimated_from_inverted_scales_whose_finding_is_silenced(tmp_path):
    def change(tensors):
        for name in fnmatch.filter(tensors, "*.input_scale"):
            tensors[name] = 1 / tensors[name]
        del tensors[f"{EXPERT}.down_proj.input_scale"]

    report = dtype_lint.check(planted("modelopt-nvfp4-moe", tmp_path, change), "bf16", ignore="scale-inverted")
    assert "scale-missing" in {finding.rule for finding in report.findings}
    assert {type(edit).__name__ for repair in report.repairs for edit in repair.edits} == {"Recalibrate"}


def test_many_experts_share_one_repair(tmp_path):
    tensors, config = nvfp4_moe(layers=2, experts=150)
    for name in fnmatch.filter(list(tensors), "*.experts.??.*.input_scale"):
        del tensors[name]
    _, repair = estimated(save(tmp_path / "synthetic", tensors, config))
    assert len(repair.edits) == 2 * 90 * 3


def requantize_apart(module, times):
    """As if a wider range had been chosen for this projection alone."""

    def change(tensors):
        blocks = tensors[f"{module}.weight_scale"]
        tensors[f"{module}.weight_scale"] = (blocks.astype(np.float32) / times).astype(E4M3)
        if f"{module}.weight_scale_2" in tensors:
            tensors[f"{module}.weight_scale_2"] *= times
        else:
            tensors[f"{module}.weight_global_scale"] /= times

    return change


@pytest.mark.parametrize("times", [1.3, 4, 10])
@pytest.mark.parametrize(
    ("name", "module", "group"),
    [
        ("modelopt-nvfp4", QUERY, "model.layers.0.self_attn.[qkv]_proj.weight_scale_2"),
        ("ct-nvfp4-moe", f"{EXPERT}.up_proj", f"{EXPERT}.[gu]*.weight_global_scale"),
    ],
)
def test_fused_projections_get_one_global_scale(name, module, group, times, tmp_path):
    source = planted(name, tmp_path, requantize_apart(module, times))
    output, repair = estimated(source)
    tensors, before = load(output), decoded(source)
    assert len({tensors[scale].item() for scale in fnmatch.filter(tensors, group)}) == 1
    error = max(distance(values, before[each]) for each, values in decoded(output).items())
    stated = 0 if times == 4 else percentages(repair.added_error)[1]
    assert error == pytest.approx(stated, rel=0.15, abs=1e-6)
    assert error_against_tool(output, name) < 0.04


def test_a_small_block_scale_is_not_rounded_to_zero(tmp_path):
    key = "model.layers.0.self_attn.k_proj.weight_scale"

    def change(tensors):
        requantize_apart(QUERY, 4)(tensors)
        tensors[key][7, 1] = 2**-9

    assert load(estimated(planted("modelopt-nvfp4", tmp_path, change))[0])[key][7, 1] == 2**-9


@pytest.mark.parametrize("times", [0.3, 3])
def test_the_reference_shows_that_one_global_scale_is_simply_wrong(times, tmp_path):
    def change(tensors):
        tensors[f"{QUERY}.weight_global_scale"] *= times

    output, _ = estimated(planted("ct-nvfp4", tmp_path, change), reference=SOURCE)
    assert not changed_values(output, "ct-nvfp4")


def test_fused_input_scales_get_the_widest_range(tmp_path):
    def narrow(tensors):
        tensors[f"{QUERY}.input_global_scale"] *= 3

    assert not changed_values(estimated(planted("ct-nvfp4", tmp_path, narrow))[0], "ct-nvfp4")


def test_a_nan_weight_is_never_replaced(tmp_path):
    source = planted("modelopt-nvfp4", tmp_path, spoil("lm_head.weight", [5], BF16(np.nan)))
    result = dtype_lint.fix(source, tmp_path / "out", "bf16", unsafe_fixes=True, reference=SOURCE)
    assert (result.outcome, result.fails()) == ("unchanged", True)
