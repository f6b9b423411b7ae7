"""Smoothing factors that every layer lost at once. The INT4 and NVFP4 models and all damage are synthetic."""

import json

import numpy as np
import pytest

import dtype_lint
from tests.support import small_language_model as small
from tests.support.checkpoints import E4M3, FIXTURES, edited
from tests.support.running import serious

SMOOTHQUANT = FIXTURES / "schemes" / "modelopt-int8-smoothquant"
BOTH = ("o_proj", "down_proj")


def exported(folder, algorithm, smoothed, version="0.49.0", heads=4, **settings):
    """As ModelOpt writes it, with random codes. Its flag for smoothing is only in its own file."""
    tensors, rng = small.tensors(), np.random.default_rng(0)
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        (rows, cols), module = tensors[name].shape, name.removesuffix(".weight")
        rows = rows * heads // 4 if module.endswith(("k_proj", "v_proj")) else rows
        is_int4 = algorithm == "W4A16_AWQ"
        tensors[name] = rng.integers(256, size=(rows // 2, cols) if is_int4 else (rows, cols // 2), dtype=np.uint8)
        tensors[f"{name}_scale"] = np.full((rows, cols // 16), *((0.004, np.float32) if is_int4 else (448, E4M3)))
        if not is_int4:
            tensors |= {f"{name}_scale_2": np.array(2e-5, np.float32), f"{module}.input_scale": np.array(2e-3, "f4")}
        if module.endswith(smoothed):
            tensors[f"{module}.pre_quant_scale"] = rng.uniform(0.5, 2, cols).astype(np.float32)
    small.write(folder, tensors, {"num_key_value_heads": heads})
    settings |= {"quant_algo": algorithm, "group_size": 16, "exclude_modules": ["lm_head"]}
    described = {"producer": {"name": "modelopt", "version": version}, "quantization": settings}
    (folder / "hf_quant_config.json").write_text(json.dumps(described))
    return folder


def verdict_and_modules(folder):
    report = dtype_lint.check(folder, "bf16", run=False)
    assert {found.rule for found in serious(report)} <= {"scale-missing"}
    return report.verdict, {found.module.rpartition(".")[2] for found in serious(report)}


@pytest.mark.parametrize(
    ("smoothed", "settings", "verdict", "lost"),
    [
        (BOTH, {"pre_quant_scale": True}, "pass", ()),
        ((), {"pre_quant_scale": True}, "fail", BOTH),
        (("o_proj",), {"pre_quant_scale": True}, "fail", ("down_proj",)),
        ((), {"pre_quant_scale": False}, "pass", ()),
        # Older versions set the flag whether they smoothed or not.
        (BOTH, {"pre_quant_scale": True, "version": "0.47.1"}, "pass", ()),
        ((), {"pre_quant_scale": True, "version": "0.47.1"}, "unproven", ()),
        ((), {}, "unproven", ()),
    ],
)
def test_int4_needs_the_factors_that_its_config_promises(smoothed, settings, verdict, lost, tmp_path):
    assert verdict_and_modules(exported(tmp_path, "W4A16_AWQ", smoothed, **settings)) == (verdict, set(lost))


@pytest.mark.parametrize(
    ("heads", "smoothed", "expected"),
    [(4, (), ("pass", set())), (2, ("o_proj",), ("pass", set())), (2, (), ("fail", {"o_proj"}))],
)
def test_nvfp4_folds_away_all_factors_but_those_after_shared_heads(heads, smoothed, expected, tmp_path):
    folder = exported(tmp_path, "NVFP4_AWQ", smoothed, heads=heads, pre_quant_scale=True)
    assert verdict_and_modules(folder) == expected


@pytest.mark.parametrize(("input_range", "modules"), [(1, 7), (3.5, 0)])
def test_int8_has_one_name_with_and_without_smoothquant_so_its_input_scales_tell(input_range, modules, tmp_path):
    def strip(tensors):
        for name in list(tensors):
            if name.endswith("pre_quant_scale"):
                del tensors[name]
            elif name.endswith("input_scale"):
                tensors[name] *= input_range

    assert len(verdict_and_modules(edited(SMOOTHQUANT, tmp_path, strip))[1]) == modules
