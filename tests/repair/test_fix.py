"""The fix command: rescaling plain and quantized weights, its output, its record and its exit codes."""

import json
import shlex

import numpy as np
import pytest

import dtype_lint
from tests.support.checkpoints import FIXTURES, QUANTIZED, config_of, edited, load, with_value
from tests.support.running import cli, decoded, verdict_but_for_text

PATCH_EMBEDDER = FIXTURES / "gemma4-patch-embedder"
DENSE = "model.vision_embedder.patch_dense"
LAYOUTS = sorted(path.name for path in QUANTIZED.iterdir() if path.is_dir() and "stacked" not in path.name)


def times(tensors, name, factor):
    tensors[name] = (tensors[name].astype(np.float32) * np.float32(factor)).astype(tensors[name].dtype)


def with_large_gain(name, folder):
    """The first MLP's input is 2,048 times too large, so its gated product and the residual stream overflow."""
    gain = "model.layers.0.post_attention_layernorm.weight"
    return edited(QUANTIZED / name, folder, lambda tensors: times(tensors, gain, 2048))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_command_that_check_prints_repairs_the_patch_embedder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = edited(PATCH_EMBEDDER, tmp_path / "my model", lambda _: None)
    before = contents(source)
    [finding] = dtype_lint.check("my model", "fp16", gpu="t4").findings
    program, *arguments = shlex.split(finding.fix.splitlines()[1])
    assert (program, arguments[-2:]) == ("dtype-lint", ["--gpu", "t4"])

    result = cli(*arguments)
    assert result.exit_code == 0, result.output
    assert "repaired: wrote my model-fp16" in result.output
    assert "headroom" in result.output
    assert contents(source) == before
    assert verdict_but_for_text(dtype_lint.check("my model-fp16", "fp16")) == "pass"
    old, new = load(source), load(tmp_path / "my model-fp16")
    for name, tensor in old.items():
        assert np.array_equal(new[name].astype(np.float32) * (8 if name.startswith(DENSE) else 1), tensor)


def test_the_record_and_the_dry_run_have_the_edits_that_check_reports(tmp_path):
    repairs = json.loads(cli("check", PATCH_EMBEDDER, "-t", "fp16", "--output-format", "json").stdout)["reports"][0][
        "repairs"
    ]
    arguments = ("fix", PATCH_EMBEDDER, "-t", "fp16", "--output-dir", tmp_path / "out")
    planned = cli(*arguments, "--dry-run")
    assert planned.exit_code == 0
    assert f"{DENSE}.bias: divide by 8" in planned.output
    assert not list(tmp_path.iterdir())

    printed = json.loads(cli(*arguments, "--output-format", "json").stdout)
    record = json.loads((tmp_path / "out/dtype-lint-fix.json").read_text())
    assert record["repairs"] == printed["repairs"] == repairs
    assert record["source"] == PATCH_EMBEDDER.name
    assert record["source_digest"][:12] in cli("card", PATCH_EMBEDDER / "model.safetensors").stdout
    assert (printed["outcome"], printed["after"]["verdict"]) == ("written", "pass")


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_healthy_model_is_left_alone(name, tmp_path):
    result = cli("fix", QUANTIZED / name, "-t", "fp16", "--output-dir", tmp_path / "out")
    assert result.exit_code == 0
    assert "nothing needs repair" in result.output
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", LAYOUTS)
def test_in_a_quantized_model_only_the_scales_change(name, tmp_path):
    source = with_large_gain(name, tmp_path / "source")
    result = dtype_lint.fix(source, tmp_path / "out", "fp16", ignore="calibration-error")
    assert (result.before.verdict, result.outcome) == ("fail", "written"), result.rejected_because
    assert not result.remaining
    assert result.after.run.headroom >= 4
    old, new = load(source), load(tmp_path / "out")
    codes = [key for key, tensor in old.items() if tensor.itemsize == 1 or tensor.dtype.kind in "iu"]
    assert all(old[key].tobytes() == new[key].tobytes() for key in codes if "scale" not in key and "state" not in key)

    before, after = decoded(source), decoded(tmp_path / "out")
    divisor = np.abs(before["model.embed_tokens"]).max() / np.abs(after["model.embed_tokens"]).max()
    assert divisor > 1
    assert config_of(tmp_path / "out")["rms_norm_eps"] == config_of(source)["rms_norm_eps"] / float(divisor) ** 2
    branch = "model.layers.1.self_attn.o_proj"
    np.testing.assert_allclose(after[branch] * divisor, before[branch], rtol=5e-3, atol=1e-5)


def test_input_and_cache_scales_follow_the_values_that_they_were_calibrated_on(tmp_path):
    attention = "model.layers.0.self_attn"

    def enlarge_v(tensors):
        for name in ("v_proj.weight_scale", "v_scale", "o_proj.input_scale"):
            times(tensors, f"{attention}.{name}", 2**17)
        times(tensors, f"{attention}.o_proj.weight_scale", 2**-17)

    source = edited(QUANTIZED / "ct-fp8-static-kv", tmp_path / "source", enlarge_v)
    assert dtype_lint.fix(source, tmp_path / "out", "fp16").outcome == "written"
    old, new = load(source), load(tmp_path / "out")
    ratios = {
        key.removeprefix(f"{attention}."): float(new[key].max()) / float(old[key].max())
        for key in old
        if key.endswith("scale")
    }
    changed = {key: ratio for key, ratio in ratios.items() if ratio != 1}
    small = changed["v_proj.weight_scale"]
    assert changed == {
        **dict.fromkeys(("v_proj.weight_scale", "v_scale", "o_proj.input_scale"), small),
        "o_proj.weight_scale": 1 / small,
    }


def test_a_nan_weight_is_not_papered_over(tmp_path):
    source = with_large_gain("llama-bf16", tmp_path / "large")
    source = edited(source, tmp_path / "source", lambda tensors: with_value(tensors["lm_head.weight"], (3, 3), np.nan))
    result = cli("fix", source, "-t", "fp16", "--output-dir", tmp_path / "out", "--unsafe-fixes")
    assert result.exit_code == 1
    assert "Not repaired" in result.output
    assert not (tmp_path / "out").exists()


def test_a_silenced_finding_is_not_repaired(tmp_path):
    assert dtype_lint.fix(PATCH_EMBEDDER, tmp_path / "out", "fp16", ignore="affine-overflow").outcome == "unchanged"


def test_the_config_holds_the_options_of_fix_and_check_ignores_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "dtype-lint.toml").write_text('target = "fp16"\noutput-dir = "out"\ndry-run = true\n')
    assert cli("check", PATCH_EMBEDDER).exit_code == 1
    assert "dry run" in cli("fix", PATCH_EMBEDDER).output
    assert cli("fix", PATCH_EMBEDDER, "--no-dry-run").exit_code == 0
    assert (tmp_path / "out/model.safetensors").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "needs --output-dir"),
        (("--output-dir", "out", "-t", "fp16,bf16"), "one target"),
        (("--output-dir", ""), "empty"),
    ],
)
def test_bad_arguments_exit_2(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = cli("fix", PATCH_EMBEDDER, *arguments)
    assert result.exit_code == 2
    assert message in result.output
    assert not list(tmp_path.iterdir())


def test_a_source_on_the_hub_gives_the_same_folder(hub, tmp_path):
    dtype_lint.fix(PATCH_EMBEDDER, tmp_path / "local", "fp16")
    result = dtype_lint.fix("org/model", tmp_path / "remote", "fp16")
    assert result.output_checks[0].outputs.relative_error < 1e-4
    assert contents(tmp_path / "remote")["model.safetensors"] == contents(tmp_path / "local")["model.safetensors"]
