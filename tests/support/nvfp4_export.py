"""Exporting a Llama to NVFP4, weights only, in the layout of compressed-tensors."""

import shutil

import ml_dtypes
import numpy as np

from tests.support.checkpoints import E4M3, QUANTIZED, config_of, load, save

BLOCK, LARGEST_CODE, LARGEST_SCALE = 16, 6, 448


def export_nvfp4(source, folder):
    tensors, config = load(source), config_of(source)
    matrices = {name: tensors.pop(name).astype(np.float32) for name in list(tensors) if name.endswith("_proj.weight")}
    # With one global scale for all, the projections that engines fuse agree on it.
    global_scale = np.float32(LARGEST_CODE * LARGEST_SCALE / max(np.abs(matrix).max() for matrix in matrices.values()))
    for name, matrix in matrices.items():
        blocks = matrix.reshape(len(matrix), -1, BLOCK) * global_scale
        scales = (np.abs(blocks).max(axis=2) / LARGEST_CODE).astype(E4M3)
        codes = (blocks / scales.astype(np.float32)[..., None]).astype(ml_dtypes.float4_e2m1fn).view(np.uint8)
        codes = codes.reshape(matrix.shape)
        tensors[f"{name}_packed"] = codes[:, ::2] | codes[:, 1::2] << 4
        tensors[f"{name}_scale"] = scales
        tensors[f"{name}_global_scale"] = np.array([global_scale])
    quantization = config_of(QUANTIZED / "ct-nvfp4")["quantization_config"]
    for group in quantization["config_groups"].values():
        group["input_activations"] = None
    save(folder, tensors, config | {"quantization_config": quantization})
    for file in source.glob("*.json"):
        if file.name != "config.json":
            shutil.copyfile(file, folder / file.name)
    return folder
