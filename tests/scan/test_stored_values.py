"""The streaming scan against whole-array numpy."""

import numpy as np
import pytest

import dtype_lint
from dtype_lint.numerics.formats import E4M3
from dtype_lint.numerics.quantizers import fake_quantize
from dtype_lint.numerics.targets import parse_target
from tests.support.checkpoints import NUMPY_TYPES, QUANTIZED, file_bytes, noise, save, with_value
from tests.support.running import only


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("seed", range(40))
def test_counts_and_worst_values_match_a_real_cast(seed, tmp_path):
    rng = np.random.default_rng(seed)
    shape = [(300,), (40, 7), (3, 250), (6, 4, 3, 3)][seed % 4]
    dtype = NUMPY_TYPES[["F32", "BF16", "F64"][seed % 3]]
    values = rng.standard_normal(shape)
    values.flat[rng.choice(values.size, 4)] = rng.choice([65504, 65519, -65520, 7e4, -1e30], 4)
    values.flat[rng.choice(values.size, seed % 5)] = rng.choice([np.nan, np.inf, -np.inf], seed % 5)
    values = values.astype(dtype)
    values[1] = values[1] if len(shape) == 1 else 1e-9
    found = {
        finding.rule: finding for finding in dtype_lint.check(save(tmp_path, {"m.weight": values}), "fp16").findings
    }

    exact = values.astype(float)
    with np.errstate(over="ignore"):
        overflowing = np.isinf(exact.astype(np.float16)) & np.isfinite(exact)
    counts = {
        "non-finite-value": (~np.isfinite(exact)).sum(),
        "cast-overflow": overflowing.sum(),
        "cast-underflow": len(shape) > 1,
    }
    assert {rule: finding.count for rule, finding in found.items()} == {
        rule: count for rule, count in counts.items() if count
    }
    if overflowing.any():
        worst = np.unravel_index(np.where(overflowing, np.abs(exact), 0).argmax(), shape)
        assert (found["cast-overflow"].channel, found["cast-overflow"].value) == (worst[0], exact[worst])


def test_a_zero_gain_does_not_hide_a_column(tmp_path):
    tensors = {
        "layers.0.input_layernorm.weight": with_value(np.ones(8, np.float32), 3, 0),
        "layers.0.self_attn.q_proj.weight": with_value(noise(8, 8), (2, 3), 1e5),
    }
    assert only(dtype_lint.check(save(tmp_path, tensors, {"model_type": "llama"}), "fp16").findings).channel == 2


def test_every_dtype_is_read_with_scalars_and_empty_tensors(tmp_path):
    tensors = {
        f"{tag}_with_{len(shape)}_axes": np.ones(shape, dtype)
        for tag, dtype in NUMPY_TYPES.items()
        for shape in [(), (3,), (0, 4)]
    }
    report = dtype_lint.check(save(tmp_path, tensors), "bf16")
    assert (report.verdict, report.coverage.tensors.read) == ("pass", len(tensors))


@pytest.mark.parametrize(("tag", "size"), [("F4", 8), ("F6_E2M3", 12), ("F6_E3M2", 12)])
@pytest.mark.usefixtures("small_tiles")
def test_sub_byte_dtypes_are_read(tag, size, tmp_path):
    header = {"x": {"dtype": tag, "shape": [33, 16], "data_offsets": [0, size * 33]}}
    (tmp_path / "model.safetensors").write_bytes(file_bytes(header, b"\x77" * size * 33))
    assert dtype_lint.check(tmp_path, "bf16").verdict == "pass"


def test_either_part_of_a_complex_value_counts(tmp_path):
    tensors = {"freqs": np.array([1 + 1j, 2 - 7e4j], np.complex64)}
    assert only(dtype_lint.check(save(tmp_path, tensors), "fp16").findings).value == -7e4


@pytest.mark.parametrize("name", ["fp8", "fp8-e5m2", "nvfp4", "mxfp4"])
@pytest.mark.parametrize("outlier", [1, 1e2, 3e3, 1e4, 1e5, 1e8])
@pytest.mark.usefixtures("small_tiles")
def test_the_screen_never_clears_a_matrix_that_a_full_simulation_would_not(name, outlier, tmp_path):
    values = with_value(noise(24, 40, dtype=np.float32), (0, 0), outlier)
    rounded = fake_quantize(values, parse_target(name), np.full(24, outlier))
    error = np.median(np.linalg.norm(rounded - values, axis=1) / np.linalg.norm(values, axis=1))
    findings = dtype_lint.check(save(tmp_path, {"proj.weight": values}), name).findings
    assert [found.value for found in findings if found.rule == "quantization-error"] == pytest.approx(
        [error] if error > 0.3 else []
    )


def test_stacked_experts_are_scaled_one_by_one(tmp_path):
    values = noise(4, 16, 32, dtype=np.float32)
    values[2] *= 1e8
    report = dtype_lint.check(save(tmp_path, {"mlp.experts.down_proj": values}), "fp8")
    assert (only(report.findings).rule, report.findings[0].limit) == ("past-bare-range", E4M3.max)


@pytest.mark.parametrize("name", ["llama-bf16", "ct-nvfp4-moe", "gptq"])
def test_results_do_not_depend_on_jobs(name, monkeypatch):
    monkeypatch.setattr("dtype_lint.scan.batches._LOCAL_WEIGHTS", 2)
    first, *others = (dtype_lint.check_all([QUANTIZED / name], "fp16,nvfp4", jobs=jobs) for jobs in (1, 2, 7))
    assert others == [first, first]
