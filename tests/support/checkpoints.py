"""Reading and writing test checkpoints with numpy and ml_dtypes, independently of the product's reader."""

import json
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "fixtures"
QUANTIZED = FIXTURES / "quantized"
BF16 = ml_dtypes.bfloat16
E4M3 = ml_dtypes.float8_e4m3fn
NUMPY_TYPES = {
    **{f"{kind.upper()}{bits}": np.dtype(f"{kind}{bits // 8}") for kind in "ui" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": np.dtype(f"f{bits // 8}") for bits in (16, 32, 64)},
    "BOOL": np.dtype(bool),
    "C64": np.dtype("c8"),
    "BF16": np.dtype(BF16),
    "F8_E4M3": np.dtype(E4M3),
    "F8_E4M3FNUZ": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "F8_E5M2": np.dtype(ml_dtypes.float8_e5m2),
    "F8_E5M2FNUZ": np.dtype(ml_dtypes.float8_e5m2fnuz),
    "F8_E8M0": np.dtype(ml_dtypes.float8_e8m0fnu),
}
TAGS = {dtype: tag for tag, dtype in NUMPY_TYPES.items()}


def file_bytes(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def save_file(path, tensors, metadata=None):
    """In the order given and with no padding, so the data is usually unaligned."""
    header, position = {"__metadata__": metadata} if metadata else {}, 0
    tensors = {name: np.asarray(tensor) for name, tensor in tensors.items()}
    for name, tensor in tensors.items():
        offsets = [position, position := position + tensor.nbytes]
        header[name] = {"dtype": TAGS[tensor.dtype], "shape": list(tensor.shape), "data_offsets": offsets}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(file_bytes(header, b"".join(tensor.tobytes() for tensor in tensors.values())))
    return path


def load(folder):
    data = (folder / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    header.pop("__metadata__", None)
    return {
        name: np.frombuffer(
            data[start + entry["data_offsets"][0] : start + entry["data_offsets"][1]], NUMPY_TYPES[entry["dtype"]]
        )
        .reshape(entry["shape"])
        .copy()
        for name, entry in header.items()
    }


def save(folder, tensors, config=None, shards=1):
    folder.mkdir(parents=True, exist_ok=True)
    if config is not None:
        (folder / "config.json").write_text(json.dumps(config))
    if shards == 1:
        save_file(folder / "model.safetensors", tensors)
        return folder
    weight_map = {}
    for number, names in enumerate(np.array_split(list(tensors), shards), 1):
        file = f"model-{number:05}-of-{shards:05}.safetensors"
        save_file(folder / file, {str(name): tensors[name] for name in names})
        weight_map |= dict.fromkeys(map(str, names), file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))
    return folder


def save_in_odd_shards(folder, source, in_second_shard):
    """A copy of a checkpoint, in two indexed shards whose names do not say that they are shards."""
    tensors = load(source)
    weight_map = {name: f"layers-{int(in_second_shard in name)}.safetensors" for name in tensors}
    for file in set(weight_map.values()):
        save_file(folder / file, {name: tensor for name, tensor in tensors.items() if weight_map[name] == file})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))
    shutil.copy(source / "config.json", folder)
    return folder


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


def edited(source, folder, change):
    """A copy of a checkpoint, after `change` has had its tensors."""
    shutil.copytree(source, folder, dirs_exist_ok=True)
    tensors = load(folder)
    change(tensors)
    return save(folder, tensors)


def noise(*shape, scale=0.02, seed=0, dtype=BF16):
    return (np.random.default_rng(seed).standard_normal(shape) * scale).astype(dtype)


def with_value(tensor, index, value):
    tensor[index] = value
    return tensor


def nvfp4_moe(layers, experts, width=32):
    """A synthetic ModelOpt NVFP4 mixture, and its config."""
    rng = np.random.default_rng(0)
    tensors = {}
    for layer in range(layers):
        tensors[f"model.layers.{layer}.post_attention_layernorm.weight"] = np.ones(width, BF16)
        for expert in range(experts):
            for projection in ("down_proj", "gate_proj", "up_proj"):
                module = f"model.layers.{layer}.mlp.experts.{expert}.{projection}"
                tensors[f"{module}.input_scale"] = np.float32(2e-3)
                tensors[f"{module}.weight"] = rng.integers(256, size=(width, width // 2), dtype=np.uint8)
                tensors[f"{module}.weight_scale"] = np.full((width, width // 16), 256, E4M3)
                tensors[f"{module}.weight_scale_2"] = np.float32(4e-5)
    quantization = {"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": []}
    return tensors, {"model_type": "qwen3_moe", "dtype": "bfloat16", "quantization_config": quantization}
