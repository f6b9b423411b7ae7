"""`fix --unsafe-fixes` sets scales of activations from what it measures, and leaves healthy ones alone."""

import numpy as np
import pytest

import dtype_lint
from tests.support import small_language_model as small
from tests.support.checkpoints import QUANTIZED, edited, load
from tests.support.repairing import edit_json, refusal, repaired
from tests.support.running import cli, serious
from tests.support.static_export import with_ranges

DOWN = "model.layers.1.mlp.down_proj"
CACHE = ("k_scale", "v_scale")


def changes(healthy, fixed):
    """For each tensor that differs, its range over the healthy one."""
    old, new = load(healthy), load(fixed)
    assert [(name, old[name].dtype, old[name].shape) for name in sorted(old)] == [
        (name, new[name].dtype, new[name].shape) for name in sorted(new)
    ]
    changed = (name for name in old if old[name].tobytes() != new[name].tobytes())
    shares = {name: float(new[name].max()) / float(old[name].max()) for name in changed}
    return {name: 1 / share if name.endswith("global_scale") else share for name, share in shares.items()}


@pytest.mark.parametrize(
    ("name", "factor", "endings"),
    [
        ("ct-fp8-static-kv", 1 / 5, ("input_scale",)),
        ("ct-fp8-static-kv", 1 / 10, CACHE),
        ("ct-fp8-static-kv", 1e7, CACHE),
        ("ct-fp8-static-kv", 1 / 30, (f"{DOWN}.input_scale",)),
        ("modelopt-fp8", 3e5, ("input_scale",)),
        ("ct-nvfp4", 1 / 30, ("down_proj.input_global_scale",)),
        ("modelopt-nvfp4-moe", 1 / 30, ("down_proj.input_scale",)),
        ("modelopt-nvfp4-moe", 3e6, ("1.mlp.experts.2.down_proj.input_scale",)),
    ],
)
def test_only_the_scales_that_misfit_are_set_and_they_end_near_the_calibrated_ones(name, factor, endings, tmp_path):
    source = with_ranges(QUANTIZED / name, tmp_path / "in", factor, *endings)
    assert dtype_lint.fix(source, tmp_path / "safe", "bf16").outcome == "unchanged"
    shares = changes(QUANTIZED / name, repaired(source, unsafe_fixes=True)[0])
    assert set(shares) == {tensor for tensor in load(source) if tensor.endswith(endings)}
    assert 1 < min(shares.values()) <= max(shares.values()) < 8


@pytest.mark.parametrize("lose", [dict.pop, lambda tensors, name: tensors[name].fill(np.nan)])
@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("ct-nvfp4", f"{DOWN}.input_global_scale"),
        ("modelopt-fp8", f"{DOWN}.input_scale"),
        ("ct-fp8-static-kv", "model.layers.1.self_attn.k_scale"),
        ("ct-fp8-static-kv", "model.layers.1.self_attn.v_scale"),
    ],
)
def test_a_scale_that_is_lost(name, tensor, lose, tmp_path):
    source = edited(QUANTIZED / name, tmp_path / "in", lambda tensors: lose(tensors, tensor))
    shares = changes(QUANTIZED / name, repaired(source, unsafe_fixes=True)[0])
    assert (list(shares), 1 < shares[tensor] < 8) == ([tensor], True)


@pytest.mark.parametrize("way", ["rule", "all", "baseline"])
@pytest.mark.parametrize("factor", [1 / 5, 1 / 30])
def test_a_silenced_scale_stays_as_it_is_while_others_like_it_are_set(factor, way, tmp_path):
    scale, healthy = f"{DOWN}.input_scale", QUANTIZED / "ct-fp8-static-kv"
    source = with_ranges(healthy, tmp_path / "in", factor, "input_scale")
    options = {"per_module_ignores": {DOWN: ["ALL" if way == "all" else "calibration-error"]}}
    if way == "baseline":
        cli("check", source, "-t", "bf16", "--write-baseline", file := tmp_path / "baseline.json")

        def keep_one(baseline):
            for entries in baseline["sources"].values():
                entries[:] = [entry for entry in entries if entry["tensor"] == scale]

        edit_json(file, keep_one)
        options = {"baseline": file}
    result = dtype_lint.fix(source, tmp_path / "out", "bf16", unsafe_fixes=True, **options)
    assert (result.outcome, result.before.silenced) == ("written", 1)
    assert set(changes(source, tmp_path / "out")) == {name for name in load(source) if "input_scale" in name} - {scale}


def test_an_ignored_module_with_no_finding_is_not_set_with_the_others(tmp_path):
    source = with_ranges(QUANTIZED / "ct-fp8-static-kv", tmp_path / "mild", 1 / 2.5, "input_scale")
    source = with_ranges(source, tmp_path / "in", 1 / 10, f"{DOWN}.input_scale")
    ignored = {"*.o_proj": ["calibration-error"]}
    for folder, options in (("all", {}), ("some", {"per_module_ignores": ignored})):
        assert not dtype_lint.fix(source, tmp_path / folder, "bf16", unsafe_fixes=True, **options).before.silenced
    every, rest = (set(changes(source, tmp_path / folder)) for folder in ("all", "some"))
    assert every > rest == {name for name in every if "o_proj" not in name}


def with_idle_experts(folder):
    """The router scores all four experts alike, so every token goes to experts 0 and 1."""

    def change(tensors):
        for name in [name for name in tensors if name.endswith("mlp.gate.weight")]:
            tensors[name][:] = 0

    return edited(QUANTIZED / "modelopt-nvfp4-moe", folder, change)


@pytest.mark.parametrize(("factor", "ending"), [(1 / 30, "down_proj"), (3e6, "1.mlp.experts.{}.down_proj")])
def test_where_no_scales_are_merged_an_unreached_expert_takes_the_widest_of_its_peers(factor, ending, tmp_path):
    healthy, endings = with_idle_experts(tmp_path / "idle"), [f"{ending.format(n)}.input_scale" for n in range(4)]
    source = with_ranges(healthy, tmp_path / "in", factor, *endings)
    result = dtype_lint.fix(source, tmp_path / "out", "bf16", unsafe_fixes=True, engine="transformers")
    shares = changes(healthy, tmp_path / "out")
    assert set(shares) == {name for name in load(source) if name.endswith(tuple(endings))}
    assert 1 < min(shares.values()) <= max(shares.values()) < 8
    ranges = [shares[f"model.layers.1.mlp.experts.{expert}.down_proj.input_scale"] for expert in range(4)]
    assert ranges[2] == ranges[3] == max(ranges[:2]) > min(ranges[:2])
    assert "experts.2.down_proj.input_scale" in result.unverified[0]


def test_unreached_experts_with_narrow_ranges_are_no_sign_that_their_kind_misfits(tmp_path):
    idle = [f"experts.{expert}.down_proj.input_scale" for expert in (2, 3)]
    healthy = with_ranges(with_idle_experts(tmp_path / "idle"), tmp_path / "narrow", 1 / 4, *idle)
    source = with_ranges(healthy, tmp_path / "in", 1 / 30, scale := "1.self_attn.o_proj.input_scale")
    dtype_lint.fix(source, tmp_path / "out", "bf16", unsafe_fixes=True, engine="transformers")
    assert list(changes(healthy, tmp_path / "out")) == [f"model.layers.{scale}"]


def test_it_is_verified_on_other_text_and_the_damage_is_gone(tmp_path):
    export, original = small.export_with_static_scales(tmp_path, small.TEMPLATE)
    source = with_ranges(export, tmp_path / "in", 1 / 50, "input_scale")
    result = dtype_lint.fix(source, tmp_path / "out", unsafe_fixes=True)
    assert (result.before.verdict, result.after.verdict, result.unverified) == ("fail", "pass", [])
    assert "On other text" in result.confirmed[-1]
    healthy, fixed = (
        dtype_lint.check(folder, reference=original, deep=True).reference.outputs
        for folder in (export, tmp_path / "out")
    )
    assert fixed.kl_divergence < 1.3 * healthy.kl_divergence


def test_scales_that_do_not_fit_the_other_text_are_rejected(tmp_path):
    def large_on_an_unseen_word(weights):
        weights["model.embed_tokens.weight"][:, 0] = [8 * (word in small.PHRASE[:2]) for word in small.WORDS]
        weights["model.norm.weight"][0] = 20

    export, _ = small.export_with_static_scales(tmp_path, change=large_on_an_unseen_word)
    result = dtype_lint.fix(export, tmp_path / "out", unsafe_fixes=True)
    assert (result.outcome, "The run contradicts it" in result.rejected_because) == ("rejected", True)
    # The user's own prompts are calibrated on too.
    assert dtype_lint.fix(export, tmp_path / "out", unsafe_fixes=True, prompt="purple lantern").outcome == "written"


def test_without_a_tokenizer_it_says_that_no_text_was_tried(tmp_path):
    source = with_ranges(QUANTIZED / "modelopt-fp8", tmp_path / "in", 1 / 30, f"{DOWN}.input_scale")
    result = dtype_lint.fix(source, tmp_path / "out", "bf16", unsafe_fixes=True)
    assert ("random ids" in result.repairs[0].basis, "no real text" in result.unverified[0]) == (True, True)


def test_a_scale_is_not_widened_to_hide_a_wrong_weight(tmp_path):
    source = with_ranges(QUANTIZED / "modelopt-fp8", tmp_path / "in", 30, "1.mlp.up_proj.weight_scale")
    assert [found.rule for found in serious(dtype_lint.check(source))] == ["calibration-error"]
    refusal(source, "calibration-error", reference=QUANTIZED / "llama-bf16")


def test_a_new_range_covers_what_the_user_says_that_inputs_reach(tmp_path):
    export, _ = small.export_with_static_scales(tmp_path)
    starved, stated = with_ranges(export, tmp_path / "starved", 1 / 50, "lm_head.input_scale"), ["lm_head=500"]
    dtype_lint.fix(starved, output_dir=tmp_path / "out", unsafe_fixes=True, activation_amax=stated)
    assert load(tmp_path / "out")["lm_head.input_scale"] * 448 >= 500
