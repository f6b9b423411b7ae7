"""--reference: honest exports are quiet, and each planted fault is named at its module with its cause."""

import shutil

import numpy as np
import pytest

import dtype_lint
from dtype_lint.card.build import staleness, update_card
from dtype_lint.reference.weights import blocks, parts
from dtype_lint.repair.plan.planners import with_repairs
from dtype_lint.report import html
from dtype_lint.report.style import Style
from dtype_lint.settings.config import load_config
from dtype_lint.weights import weight
from dtype_lint.weights.layouts import awq_gptq
from tests.support.checkpoints import BF16, QUANTIZED, config_of, edited, load, noise, save
from tests.support.running import serious, verdict_but_for_text

LLAMA, MOE = QUANTIZED / "llama-bf16", QUANTIZED / "qwen3moe-bf16"
EXPORTS = sorted(path.name.split(".")[0] for path in QUANTIZED.glob("*.npz") if "stacked" not in path.name)
LAYER = "model.layers.1."
UP, DOWN, Q = f"{LAYER}mlp.up_proj", f"{LAYER}mlp.down_proj", f"{LAYER}self_attn.q_proj"
NORM = f"{LAYER}input_layernorm"
EXPERT = LAYER + "mlp.experts.{}.down_proj"


def source_of(export):
    return MOE if "moe" in export else LLAMA


def faults(source, reference):
    report = dtype_lint.check(source, reference=reference, run=False)
    serious = [found for found in report.findings if found.severity != "note" and found.evidence != "advisory"]
    return sorted((found.module, found.outcome, found.severity) for found in serious)


def times(tensors, name, factor):
    tensors[name] = np.asarray(tensors[name].astype(np.float32) * factor).astype(tensors[name].dtype)


@pytest.mark.parametrize("export", EXPORTS)
def test_real_export_is_quiet_with_the_error_that_its_own_tool_gives(export):
    report = dtype_lint.check(QUANTIZED / export, reference=source_of(export), run=False)
    assert (serious(report), report.coverage.skipped) == ([], [])
    errors = {each.module: each.error_as_stored for each in report.reference.weights.modules}
    original = load(source_of(export))
    for module, decoded in np.load(QUANTIZED / f"{export}.expected.npz").items():
        if "switch_mlp" in module:  # MLX stacks the experts, and they are compared one by one
            decoded, source, module = decoded[3], module.replace("switch_mlp", "experts.3"), f"{module}[3]"
        else:
            source = module
        true = original[f"{source}.weight"].astype(np.float32)
        assert errors[module] == pytest.approx(np.linalg.norm(decoded - true) / np.linalg.norm(true), rel=0.05)


@pytest.mark.parametrize("export", ["awq", "ct-nvfp4", "bnb-nf4"])
def test_errors_do_not_depend_on_how_the_rows_are_cut(export, monkeypatch):
    def errors():
        report = dtype_lint.check(QUANTIZED / export, reference=LLAMA, run=False)
        assert (serious(report), report.coverage.skipped) == ([], [])
        return [each.error_as_stored for each in report.reference.weights.modules]

    whole = errors()
    monkeypatch.setattr(blocks, "TILE_VALUES", 3000)
    monkeypatch.setattr(parts, "TILE_VALUES", 3000)
    monkeypatch.setattr(awq_gptq, "_BAND_VALUES", 6000)
    monkeypatch.setattr(parts, "_BAND_VALUES", 6000)
    monkeypatch.setattr(weight, "TILE_VALUES", 5000)
    assert errors() == pytest.approx(whole, rel=1e-4)


@pytest.mark.parametrize("factor", [1.5, 1 / 1.5])
@pytest.mark.parametrize(
    ("export", "module", "scale"),
    [
        *(("ct-w4a16", module, "weight_scale") for module in (UP, DOWN, Q, f"{LAYER}self_attn.v_proj")),
        ("gptq", DOWN, "scales"),
        ("modelopt-nvfp4-moe", EXPERT.format(2), "weight_scale_2"),
        ("llama-bf16", NORM, "weight"),
        ("llama-bf16", "model.embed_tokens", "weight"),
    ],
)
def test_factor(export, module, scale, factor, tmp_path):
    damaged = edited(QUANTIZED / export, tmp_path, lambda tensors: times(tensors, f"{module}.{scale}", factor))
    assert faults(damaged, source_of(export)) == [(module, "factor", "error")]


@pytest.mark.parametrize(
    ("export", "module", "codes"),
    [
        ("ct-nvfp4", UP, "weight_packed"),
        ("ct-w4a16", DOWN, "weight_packed"),
        ("gptq", Q, "qweight"),
        ("awq", Q, "qweight"),
        ("bnb-nf4", UP, "weight"),
        ("modelopt-nvfp4-moe", EXPERT.format(1), "weight"),
    ],
)
def test_swapped_nibbles(export, module, codes, tmp_path):
    def swap(tensors):
        packed = tensors[f"{module}.{codes}"].view(np.uint8)
        packed[...] = packed << 4 | packed >> 4

    assert faults(edited(QUANTIZED / export, tmp_path, swap), source_of(export)) == [(module, "nibbles", "error")]


@pytest.mark.parametrize(("export", "module"), [("modelopt-fp8", Q), ("modelopt-fp8", UP), ("ct-w8a8", Q)])
def test_transposed(export, module, tmp_path):
    def transpose(tensors):
        codes = tensors[f"{module}.weight"]
        tensors[f"{module}.weight"] = codes.T.reshape(codes.shape)

    assert faults(edited(QUANTIZED / export, tmp_path, transpose), LLAMA) == [(module, "transposed", "error")]


@pytest.mark.parametrize(("export", "zeros"), [("awq", "qzeros"), ("ct-w4a16-asym", "weight_zero_point")])
def test_zero_points_off_by_one(export, zeros, tmp_path):
    def shift(tensors):
        tensors[f"{UP}.{zeros}"].view(np.uint8)[...] -= 0x11

    assert faults(edited(QUANTIZED / export, tmp_path, shift), LLAMA) == [(UP, "zero-points", "error")]


def test_two_swapped_experts_name_each_other(tmp_path):
    first, second = EXPERT.format(0), EXPERT.format(3)

    def swap(tensors):
        for name in [name for name in tensors if name.startswith(first)]:
            other = name.replace(first, second)
            tensors[name], tensors[other] = tensors[other], tensors[name]

    damaged = edited(QUANTIZED / "ct-nvfp4-moe", tmp_path, swap)
    assert faults(damaged, MOE) == [(first, "copy", "error"), (second, "copy", "error")]
    assert second in dtype_lint.check(damaged, reference=MOE, run=False).findings[0].how


@pytest.mark.parametrize(
    ("layers", "outcome", "severity"), [("1", "unrelated", "error"), ("01", "unexplained", "warning")]
)
def test_noise_is_an_error_unless_every_layer_has_it_as_after_a_rotation(layers, outcome, severity, tmp_path):
    modules = [f"model.layers.{layer}.mlp.up_proj" for layer in layers]

    def replace(tensors):
        for module in modules:
            tensors[f"{module}.weight"] = np.random.default_rng(1).integers(-90, 90, (256, 128), np.int8)

    damaged = edited(QUANTIZED / "ct-w8a8", tmp_path, replace)
    assert faults(damaged, LLAMA) == [(module, outcome, severity) for module in modules]


@pytest.mark.parametrize("module", [UP, DOWN, Q])
def test_block_scales_in_the_wrong_order_stand_out_from_the_even_error_of_the_rest(module, tmp_path):
    def reverse(tensors):
        tensors[f"{module}.weight_scale"] = tensors[f"{module}.weight_scale"][::-1]

    assert faults(edited(QUANTIZED / "ct-nvfp4", tmp_path, reverse), LLAMA) == [(module, "unexplained", "warning")]


@pytest.mark.parametrize("module", [UP, DOWN, Q])
def test_one_damaged_row(module, tmp_path):
    def overwrite(tensors):
        tensors[f"{module}.weight_packed"][-1] = tensors[f"{module}.weight_packed"][0]

    damaged = edited(QUANTIZED / "ct-nvfp4", tmp_path, overwrite)
    assert [found for found, _, _ in faults(damaged, LLAMA)] == [module]


@pytest.mark.parametrize("module", [UP, DOWN, Q, NORM, f"{LAYER}mlp.gate_proj", f"{LAYER}self_attn.v_proj"])
@pytest.mark.parametrize("share", [0.02, 0.1, 0.45, 0.8])
@pytest.mark.parametrize(("export", "role"), [("llama-bf16", "weight"), ("ct-w8a8", "weight"), ("awq", "scales")])
def test_rows_of_zeros_are_not_taken_for_factors_that_cancel(export, role, module, share, tmp_path):
    def erase(tensors):
        values = tensors[f"{module}.{'weight' if module == NORM else role}"]
        by_output = values.T if role == "scales" else values
        by_output[-round(share * len(by_output) + 1) :] = 0

    report = dtype_lint.check(edited(QUANTIZED / export, tmp_path, erase), reference=LLAMA, run=False)
    assert {found.module for found in report.findings if found.severity == "error"} == {module}


@pytest.mark.parametrize("module", [UP, DOWN, Q])
@pytest.mark.parametrize("factor", [1e-2, 1e-4, 1e-8, 1e-25])
def test_rows_that_are_next_to_zero_are_found_too(module, factor, tmp_path):
    def shrink(tensors):
        tensors[f"{module}.weight"][-12:] *= BF16(factor)

    assert [found for found, _, _ in faults(edited(LLAMA, tmp_path, shrink), LLAMA)] == [module]


def test_rows_that_were_zero_before_or_that_quantizing_flushes_are_quiet(tmp_path):
    def with_rows_of(size):
        def change(tensors):
            for module in (UP, Q):
                tensors[f"{module}.weight"][-12:] *= BF16(size)

        return edited(LLAMA, tmp_path / str(size), change)

    zeroed = with_rows_of(0)
    assert faults(zeroed, with_rows_of(1e-6)) == faults(zeroed, shutil.copytree(zeroed, tmp_path / "copy")) == []


def test_a_factor_on_both_sides_of_a_link_is_reported_at_each(tmp_path):
    def scale(tensors):
        times(tensors, f"{UP}.weight_scale", 1.5)
        times(tensors, f"{DOWN}.weight_scale", 2)

    report = dtype_lint.check(edited(QUANTIZED / "ct-w8a8", tmp_path, scale), reference=LLAMA, run=False)
    assert sorted(found.message.split(" times")[0] for found in report.findings) == [f"{DOWN} is 2", f"{UP} is 1.5"]


def test_a_factor_on_a_weight_is_not_blamed_on_its_bias_too(tmp_path):
    tensors = {"fc.bias": noise(64), "fc.weight": noise(64, 64)}
    reference = save(tmp_path / "reference", tensors)
    times(tensors, "fc.weight", 1.5)
    assert faults(save(tmp_path / "out", tensors), reference) == [("fc", "factor", "error")]


def test_a_cast_that_rounds_a_gain_down_and_its_bias_up_is_quiet(tmp_path):
    tensors = {"norm.weight": np.full(64, 1.0035, np.float32), "norm.bias": np.full(64, 1.0045, np.float32)}
    tensors["head.weight"] = noise(64, 64, dtype=np.float32)
    cast = save(tmp_path / "cast", {name: tensor.astype(BF16) for name, tensor in tensors.items()})
    assert faults(cast, save(tmp_path / "reference", tensors)) == []


@pytest.mark.parametrize(("norm", "expected"), [(4, []), (1, [("model.norm", "tied-head", "error")])])
def test_the_last_norm_must_make_up_for_a_rescaled_tied_head(norm, expected, tmp_path):
    tensors, config = load(LLAMA), config_of(LLAMA) | {"tie_word_embeddings": True}
    del tensors["lm_head.weight"]
    reference = save(tmp_path / "reference", tensors, config)
    for name in tensors:
        if name.endswith(("embed_tokens.weight", "o_proj.weight", "down_proj.weight")):
            times(tensors, name, 1 / 4)
    times(tensors, "model.norm.weight", norm)
    assert faults(save(tmp_path / "rescaled", tensors, config), reference) == expected


def smoothed(tensors, bits=None):
    """What AWQ does to a Llama with 4 query heads and 2 value heads, and then rounding in groups of 32."""
    rng = np.random.default_rng(0)
    for layer in ("model.layers.0.", LAYER):
        for giver, takers in (
            ("input_layernorm", ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")),
            ("post_attention_layernorm", ("mlp.gate_proj", "mlp.up_proj")),
            ("mlp.up_proj", ("mlp.down_proj",)),
            ("self_attn.v_proj", ("self_attn.o_proj",)),
        ):
            name = f"{layer}{giver}.weight"
            factors = 2 * rng.lognormal(0, 0.4, len(tensors[name]))
            times(tensors, name, 1 / (factors if "norm" in giver else factors[:, None]))
            if giver.endswith("v_proj"):
                factors = np.repeat(factors.reshape(2, 32), 2, axis=0).reshape(-1)
            for taker in takers:
                times(tensors, f"{layer}{taker}.weight", factors)
    for name in [name for name in tensors if name.endswith("proj.weight")] if bits else ():
        groups = tensors[name].astype(np.float32).reshape(len(tensors[name]), -1, 32)
        scales = np.abs(groups).max(axis=2) / 7
        codes = (np.rint(groups / scales[..., None]) + 8).astype(np.uint8).reshape(len(groups), -1)
        tensors[f"{name}_packed"] = (codes[:, ::2] | codes[:, 1::2] << 4).view(np.int32)
        tensors[f"{name}_scale"] = scales.astype(BF16)
        tensors[f"{name}_shape"] = np.array(tensors.pop(name).shape)


def synthetic_awq(folder, change=lambda _: None, bits=4, model_type="llama"):
    tensors = load(LLAMA)
    smoothed(tensors, bits)
    change(tensors)
    config = config_of(QUANTIZED / "ct-w4a16" if bits else LLAMA) | {"model_type": model_type}
    if bits:
        config["quantization_config"]["config_groups"]["group_0"]["weights"]["group_size"] = 32
    return save(folder, tensors, config)


@pytest.mark.parametrize("model_type", ["llama", "no_pattern_has_this"])
@pytest.mark.parametrize("bits", [4, None])
def test_smoothing_is_quiet_until_a_norm_is_left_behind(bits, model_type, tmp_path):
    reference = save(tmp_path / "reference", load(LLAMA), config_of(LLAMA) | {"model_type": model_type})
    assert faults(synthetic_awq(tmp_path / "honest", bits=bits, model_type=model_type), reference) == []
    norm = {f"{NORM}.weight": load(LLAMA)[f"{NORM}.weight"]}
    damaged = synthetic_awq(tmp_path / "damaged", lambda tensors: tensors.update(norm), bits, model_type)
    assert faults(damaged, reference) == [(NORM, "left-behind", "error")]


@pytest.mark.parametrize("include", ["*norm*", "*down_proj*", "*up_proj*", "*self_attn*"])
def test_smoothing_is_quiet_when_its_other_half_is_left_out(include, tmp_path):
    report = dtype_lint.check(synthetic_awq(tmp_path), reference=LLAMA, run=False, include=include)
    assert (report.findings, verdict_but_for_text(report)) == ([], "unproven")


def test_a_factor_is_found_in_a_smoothed_model(tmp_path):
    damaged = synthetic_awq(tmp_path, lambda tensors: times(tensors, f"{Q}.weight_scale", 1.5))
    assert faults(damaged, LLAMA) == [(Q, "factor", "error")]


@pytest.mark.parametrize("module", [f"{LAYER}self_attn.qkv_proj", f"{LAYER}mlp.gate_up_proj"])
def test_a_factor_on_a_smoothed_fused_matrix_is_not_blamed_on_the_next_one(module, tmp_path):
    tensors, config = load(LLAMA), config_of(LLAMA) | {"model_type": "phi3", "architectures": ["Phi3ForCausalLM"]}
    original = dict(tensors)
    smoothed(tensors)
    fused(tensors)
    fused(original)
    times(tensors, f"{module}.weight", 1.5)
    out, reference = save(tmp_path / "out", tensors, config), save(tmp_path / "reference", original, config)
    assert faults(out, reference) == [(module, "factor", "error")]


def test_the_smoothed_bias_of_a_damaged_weight_is_not_a_second_finding(tmp_path):
    module, tensors = f"{LAYER}self_attn.v_proj", load(LLAMA)
    bias = {f"{module}.bias": noise(64)}
    config = config_of(LLAMA) | {"model_type": "other", "architectures": []}
    reference = save(tmp_path / "reference", tensors | bias, config)
    smoothed(tensors)
    tensors[f"{module}.weight"] = noise(64, 128, seed=5)
    times(bias, f"{module}.bias", np.linspace(0.5, 2, 64))
    assert faults(save(tmp_path / "out", tensors | bias, config), reference) == [(module, "unrelated", "error")]


def test_smoothing_is_quiet_under_names_that_we_do_not_know(tmp_path):
    def renamed(tensors):
        return {name.replace("_proj", "").replace("_layernorm", ""): tensor for name, tensor in tensors.items()}

    config, tensors = config_of(LLAMA) | {"model_type": "other", "architectures": []}, load(LLAMA)
    reference = save(tmp_path / "reference", renamed(tensors), config)
    smoothed(tensors)
    assert faults(save(tmp_path / "smoothed", renamed(tensors), config), reference) == []


def test_a_rescaled_stream_is_quiet(tmp_path):
    def rescale(tensors):
        for name in tensors:
            if name.endswith(("embed_tokens.weight", "o_proj.weight_scale", "down_proj.weight_scale")):
                times(tensors, name, 1 / 16)

    report = dtype_lint.check(edited(QUANTIZED / "ct-w4a16", tmp_path, rescale), reference=LLAMA, run=False)
    assert (serious(report), report.reference.weights.stream_factor) == ([], pytest.approx(1 / 16))


@pytest.mark.parametrize(("factor", "expected"), [(1 / 16, []), (1, [("wpe", "factor", "error")])])
def test_a_table_of_positions_is_rescaled_with_the_stream(factor, expected, tmp_path):
    names = ["wte", "h.0.out_proj", "h.0.fc2", "h.1.out_proj", "h.1.fc2", "wpe"]
    tensors = {f"{name}.weight": noise(64, 64, seed=seed) for seed, name in enumerate(names)}
    reference = save(tmp_path / "reference", tensors)
    for name in names:
        times(tensors, f"{name}.weight", factor if name == "wpe" else 1 / 16)
    assert faults(save(tmp_path / "out", tensors), reference) == expected


def test_a_tower_keeps_its_own_stream_when_that_of_the_text_is_rescaled(tmp_path):
    tower = {f"vision_tower.layers.{n}.fc2.weight": noise(16, 16, seed=n) for n in range(6)}
    tensors = load(LLAMA) | tower | {"multi_modal_projector.linear.weight": noise(128, 16)}
    reference = save(tmp_path / "reference", tensors, config_of(LLAMA))
    for name in tensors:
        if name.endswith(("embed_tokens.weight", "o_proj.weight", "down_proj.weight", "linear.weight")):
            times(tensors, name, 1 / 16)
    assert faults(save(tmp_path / "out", tensors, config_of(LLAMA)), reference) == []


def test_a_rotation_is_not_another_model_and_is_not_a_pass(tmp_path):
    tensors = load(LLAMA)
    for name in [name for name in tensors if "norm" in name]:
        tensors[name] = (1 + noise(128, scale=0.2, dtype=float)).astype(BF16)
    reference = save(tmp_path / "reference", tensors, config_of(LLAMA))
    rotation, gain = np.linalg.qr(noise(128, 128, dtype=float))[0], tensors[f"{NORM}.weight"].astype(float)
    for name, tensor in tensors.items():
        values = tensor.astype(float)
        if "norm" in name:
            values = np.ones(128)
        elif "o_proj" in name or "down_proj" in name:
            values = rotation.T @ values
        else:
            values = (values if "embed" in name else values * gain) @ rotation
        tensors[name] = values.astype(BF16)
    report = dtype_lint.check(save(tmp_path / "rotated", tensors, config_of(LLAMA)), reference=reference, run=False)
    assert (report.findings, verdict_but_for_text(report), report.reference.weights.rotated) == ([], "unproven", True)


@pytest.mark.parametrize(("kept", "outcome", "severity"), [(0, "other-values", "error"), (1, "retrained", "warning")])
def test_another_model_is_one_finding(kept, outcome, severity, tmp_path):
    def retrain(tensors):
        for seed, (name, tensor) in enumerate(tensors.items()):
            change = noise(*tensor.shape, seed=seed + 100, scale=0.001 if kept and tensor.ndim == 2 else 0.02)
            tensors[name] = tensor + change if kept else change if tensor.ndim == 2 else tensor

    assert faults(QUANTIZED / "ct-nvfp4", edited(LLAMA, tmp_path, retrain)) == [("", outcome, severity)]


def fused(tensors):
    for name in [name for name in tensors if name.endswith(("q_proj.weight", "gate_proj.weight"))]:
        first, *others, whole = ("q_proj", "k_proj", "v_proj", "qkv_proj")
        if "gate_proj" in name:
            first, *others, whole = ("gate_proj", "up_proj", "gate_up_proj")
        members = [tensors.pop(name.replace(first, member)) for member in (first, *others)]
        tensors[name.replace(first, whole)] = np.concatenate(members)


def stacked(tensors, axes=(0, 1, 2)):
    fused(tensors)
    for name in [name for name in tensors if ".experts.0." in name]:
        experts = np.stack([tensors.pop(name.replace("experts.0", f"experts.{n}")) for n in range(4)])
        tensors[name.replace("experts.0", "experts").removesuffix(".weight")] = experts.transpose(axes)


def prefixed(tensors):
    for name in list(tensors):
        tensors[f"thinker.language_model.{name}"] = tensors.pop(name)


@pytest.mark.parametrize("rearrange", [fused, stacked, lambda tensors: stacked(tensors, (0, 2, 1)), prefixed])
def test_arrangements_match_either_way_round(rearrange, tmp_path):
    other = edited(MOE, tmp_path, rearrange)
    for source, reference in ((MOE, other), (other, MOE)):
        weights = dtype_lint.check(source, reference=reference, run=False).reference.weights
        assert (weights.compared, weights.identical) == (45, 45)
    assert faults(QUANTIZED / "ct-nvfp4-moe", other) == []


def test_a_fault_in_a_stack_names_its_expert(tmp_path):
    def change(tensors):
        times(tensors, f"{EXPERT.format(2)}.weight", 1.5)
        stacked(tensors)

    [found] = dtype_lint.check(edited(MOE, tmp_path, change), reference=MOE, run=False).findings
    assert found.message.startswith(f"expert 2 of {LAYER}mlp.experts.down_proj is 1.5 times")


def test_a_tied_head_may_be_stored_on_one_side_only(tmp_path):
    tensors, config = load(LLAMA), config_of(LLAMA) | {"tie_word_embeddings": True}
    both = save(tmp_path / "both", tensors | {"lm_head.weight": tensors["model.embed_tokens.weight"]}, config)
    del tensors["lm_head.weight"]
    one = save(tmp_path / "one", tensors, config)
    assert faults(both, one) == faults(one, both) == []
    assert faults(one, LLAMA) == [("lm_head", "lost", "error")]


def test_a_cast_is_quiet_and_one_changed_row_is_not(tmp_path):
    def cast(tensors):
        tensors.update({name: tensor.astype(np.float16) for name, tensor in tensors.items()})

    def change_row(tensors):
        tensors["model.embed_tokens.weight"][7] += noise(128, scale=0.002)

    assert faults(edited(LLAMA, tmp_path / "cast", cast), LLAMA) == []
    assert faults(edited(LLAMA, tmp_path / "row", change_row), LLAMA) == [("model.embed_tokens", "changed", "warning")]


def test_what_the_reference_cannot_give_rules_out_a_pass(tmp_path):
    reference = edited(LLAMA, tmp_path, lambda tensors: tensors[f"{UP}.weight"].fill(np.nan))
    report = dtype_lint.check(QUANTIZED / "ct-w8a8", reference=reference, run=False)
    assert (verdict_but_for_text(report), [each.name for each in report.coverage.skipped]) == ("unproven", [UP])


def test_an_absent_or_empty_reference_is_refused(tmp_path):
    with pytest.raises(dtype_lint.SourceError, match=r"the reference cannot be read: .*absent"):
        dtype_lint.check(LLAMA, reference=tmp_path / "absent")
    with pytest.raises(dtype_lint.UsageError, match="the reference is empty"):
        dtype_lint.check(LLAMA, reference="")


def test_the_config_finds_a_reference_beside_it(tmp_path, monkeypatch):
    (tmp_path / "project/original").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    for given, expected in (("original", "project/original"), ("owner/repo", "owner/repo")):
        (tmp_path / "project/dtype-lint.toml").write_text(f'reference = "{given}"')
        assert load_config(tmp_path / "project/dtype-lint.toml").settings == {"reference": expected}


def test_the_page_has_a_cell_for_each_projection_of_each_layer():
    run = dtype_lint.check_all([QUANTIZED / "ct-w4a16"], reference=LLAMA, run=False)
    page = html.render(run, Style())
    assert page.count('style="opacity') == 2 * 7
    assert f'title="{UP}: 11.' in page


def test_the_card_states_its_reference_and_is_checked_against_it(tmp_path):
    folder = shutil.copytree(QUANTIZED / "ct-w8a8", tmp_path / "out")
    reference = shutil.copytree(LLAMA, tmp_path / "original")
    assert "original`" in update_card(str(folder), {"reference": reference}, with_repairs).section
    assert staleness(str(folder), {}) == []
    assert not update_card(str(folder), {"reference": reference}, with_repairs).changed
    edited(LLAMA, reference, lambda tensors: times(tensors, f"{UP}.weight", 2))
    assert "bf16 was unproven and is now fail" in staleness(str(folder), {})
