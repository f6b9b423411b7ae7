"""The advice before quantizing, on a synthetic Llama and on the sources of the real exports."""

import ast
import fnmatch
import re

import numpy as np
import pytest

import dtype_lint
from tests.support import small_language_model as small
from tests.support.checkpoints import QUANTIZED, noise, save
from tests.support.running import cli, dequantized, verdict_but_for_text

LLAMA, MOE = QUANTIZED / "llama-bf16", QUANTIZED / "qwen3moe-bf16"


def stored_bytes(folder):
    data = (folder / "model.safetensors").read_bytes()
    return len(data) - 8 - int.from_bytes(data[:8], "little")


@pytest.mark.parametrize(("target", "export"), [("nvfp4", "ct-nvfp4"), ("mxfp4", "ct-mxfp4"), ("fp8", "modelopt-fp8")])
def test_the_expected_error_and_size_are_those_of_a_real_export(target, export):
    before, after = dequantized(LLAMA), dequantized(QUANTIZED / export)
    matrices = [name for name in before if name.endswith("_proj.weight")]
    errors = [np.linalg.norm(after[name] - before[name]) / np.linalg.norm(before[name]) for name in matrices]
    report = dtype_lint.check(LLAMA, target)
    assert report.advice.median_error == pytest.approx(np.median(errors), rel=0.05)
    assert report.advice.worst_error == pytest.approx(max(errors), rel=0.07)
    assert report.advice.quantized_bytes == pytest.approx(stored_bytes(QUANTIZED / export), rel=0.01)
    assert verdict_but_for_text(report) == "pass"


@pytest.mark.parametrize(("source", "target"), [("llama-bf16", "bf16"), ("ct-nvfp4", "nvfp4"), ("awq", "fp8")])
def test_there_is_no_advice_unless_there_is_something_to_quantize(source, target):
    assert dtype_lint.check(QUANTIZED / source, target).advice is None


def test_a_branch_that_dominates_the_stream_is_ranked_first(tmp_path):
    weights = small.tensors()
    weights["model.layers.1.mlp.down_proj.weight"] *= 200
    advice = dtype_lint.check(small.write(tmp_path, weights), "nvfp4").advice
    assert advice.ranked_by == "activations"
    assert [entry.modules for entry in advice.ranking] == [
        ["model.layers.1.mlp.gate_proj", "model.layers.1.mlp.up_proj"]
    ]
    assert advice.extra_bytes == 2 * 96 * 64 * (4 - 0.5 - 1 / 16)


def test_outliers_in_the_inputs_raise_a_module_whose_function_is_unchanged(tmp_path):
    """A few channels are made large in the norm and small in the weights, which SmoothQuant would undo."""
    weights, attention = small.tensors(), [f"model.layers.1.self_attn.{name}_proj" for name in "kqv"]
    before = dtype_lint.check(small.write(tmp_path / "before", weights), "nvfp4").advice.ranking[0]
    weights["model.layers.1.input_layernorm.weight"][::16] *= 100
    for module in attention:
        weights[f"{module}.weight"][:, ::16] /= 100
    after = dtype_lint.check(small.write(tmp_path / "after", weights), "nvfp4").advice.ranking[0]
    assert after.modules == attention
    assert after.share > 0.9 > before.share
    assert after.input_outlier > 2 * before.input_outlier


def test_without_a_run_only_weights_that_stand_out_are_ranked(tmp_path):
    weights = small.tensors()
    plain = dtype_lint.check(small.write(tmp_path / "plain", weights), "mxfp4", run=False).advice
    assert (plain.ranked_by, plain.ranking, plain.remark) == ("weights", [], "the run is turned off")
    # Just under a power of two, where MXFP4's largest code clips by a quarter.
    weights["model.layers.0.mlp.down_proj.weight"] = np.sign(weights["model.layers.0.mlp.down_proj.weight"]) * 0.0312
    clipped = dtype_lint.check(small.write(tmp_path / "clipped", weights), "mxfp4", run=False).advice
    assert [entry.modules for entry in clipped.ranking] == [["model.layers.0.mlp.down_proj"]]
    assert clipped.worst_error == pytest.approx(0.25, abs=0.01)


def test_one_kept_expert_leaves_out_its_whole_layer_beside_the_head_and_the_routers():
    advice = dtype_lint.check(MOE, "nvfp4", keep_fp32=["*layers.0.mlp.experts.1.up_proj*"], run=False).advice
    modules = [name.removesuffix(".weight") for name in dequantized(MOE)]
    expected = {name for name in modules if re.search(r"lm_head|mlp\.gate$|layers\.0\.mlp\.experts", name)}
    entries = advice.llm_compressor_ignore
    patterns = [entry[3:] if entry.startswith("re:") else re.escape(entry) + "$" for entry in entries]
    assert {name for name in modules if any(re.match(pattern, name) for pattern in patterns)} == expected
    globs = advice.modelopt_ignore
    assert {name for name in modules if any(fnmatch.fnmatch(f"{name}.input_quantizer", g) for g in globs)} == expected


def test_names_that_transformers_changes_match_in_both_forms(tmp_path):
    block = "language_model.model.layers.0.block_sparse_moe"
    save(tmp_path, {f"{block}.gate.weight": noise(4, 64), f"{block}.experts.0.w1.weight": noise(64, 64)})
    (entry,) = dtype_lint.check(tmp_path, "fp8").advice.llm_compressor_ignore
    names = [f"{block}.gate", "model.language_model.layers.0.mlp.gate", "model.language_model.layers.0.mlp.gate_proj"]
    assert [bool(re.match(entry.removeprefix("re:"), name)) for name in names] == [True, True, False]


def test_projections_of_linear_attention_that_engines_fuse_are_left_out_together(tmp_path):
    modules = [f"model.layers.0.linear_attn.in_proj_{name}" for name in ("a", "b", "qkv", "z")]
    save(tmp_path, {f"{module}.weight": noise(64, 64) for module in modules})
    assert dtype_lint.check(tmp_path, "fp8", keep_fp32=["*in_proj_z*"]).advice.llm_compressor_ignore == modules[2:]


def test_the_advice_does_not_depend_on_the_number_of_jobs(tmp_path):
    save(tmp_path, {"layers.0.up_proj.weight": noise(9000, 1024), "layers.0.o_proj.weight": noise(64, 64)})
    first, second = (dtype_lint.check(tmp_path, "nvfp4", jobs=jobs).advice for jobs in (1, 3))
    assert first == second
    assert first.median_error == pytest.approx(0.095, abs=0.003)


@pytest.mark.parametrize("format", ["full", "markdown", "html", "json"])
def test_reports_show_it(format):
    output = cli("check", MOE, "--target", "nvfp4", "-v", "--output-format", format).stdout
    assert "model.layers.1.mlp.gate.*" in output


def test_the_printed_lists_are_python():
    lines = [line.strip() for line in cli("check", MOE, "--target", "nvfp4", "-v").stdout.splitlines()]
    ignore = next(line for line in lines if line.startswith("ignore="))
    assert ast.literal_eval(ignore.removeprefix("ignore="))[0] == "lm_head"
    config = {"quant_cfg": []}
    exec(next(line for line in lines if line.startswith("config[")), {"config": config})
    assert config["quant_cfg"][0] == {"quantizer_name": "lm_head.*", "enable": False}
