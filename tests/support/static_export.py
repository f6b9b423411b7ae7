"""Exporting a model to FP8 with static input scales, in the layout of compressed-tensors."""

import shutil

import numpy as np

from tests.support.checkpoints import E4M3, QUANTIZED, config_of, edited, load, save

LARGEST_CODE = 448


def export_fp8(source, folder, ranges, cache=None):
    """`ranges` has the largest input of each module to quantize, and `cache` that of each k_scale and v_scale."""
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.safetensors", "*onnx*", "runs"))
    tensors = load(source)
    for module, largest in ranges.items():
        matrix = tensors[f"{module}.weight"].astype(np.float32)
        scale = np.abs(matrix).max() / np.float32(LARGEST_CODE)
        tensors[f"{module}.weight"] = (matrix / scale).clip(-LARGEST_CODE, LARGEST_CODE).astype(E4M3)
        tensors[f"{module}.weight_scale"] = np.float32([scale])
        tensors[f"{module}.input_scale"] = np.float32([largest / LARGEST_CODE])
    tensors |= {name: np.float32([largest / LARGEST_CODE]) for name, largest in (cache or {}).items()}
    quantization = config_of(QUANTIZED / "ct-fp8-static-kv")["quantization_config"]
    matrices = (name.removesuffix(".weight") for name, tensor in tensors.items() if tensor.ndim == 2)
    quantization["ignore"] = sorted({*matrices, "lm_head"} - set(ranges))
    if not cache:
        quantization["kv_cache_scheme"] = None
    return save(folder, tensors, config_of(source) | {"quantization_config": quantization})


def with_ranges(source, folder, factor, *endings):
    """A copy in which the scales with these endings cover `factor` times their range."""

    def change(tensors):
        for name in [name for name in tensors if name.endswith(endings)]:
            times = 1 / factor if name.endswith("global_scale") else factor
            tensors[name] = np.asarray(tensors[name].astype(np.float32) * times).astype(tensors[name].dtype)

    return edited(source, folder, change)
