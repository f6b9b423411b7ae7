"""Synthetic checkpoints in real shapes: `python -m benchmarks.generate NAME FOLDER`."""

import json
import math
import shutil
import sys
from functools import cache, partial
from pathlib import Path

import ml_dtypes
import numpy as np
from huggingface_hub import hf_hub_download

LLAMA_8B = {"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8}
LLAMA_135M = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}
QWEN3_30B = {"hidden_size": 2048, "intermediate_size": 768, "num_attention_heads": 16, "num_key_value_heads": 4}
NVFP4 = {"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": ["lm_head", "*.mlp.gate"]}
STATIC_FP8 = {"quant_method": "fp8", "activation_scheme": "static", "ignored_layers": ["lm_head"]}
BLOCK_FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128], "activation_scheme": "dynamic"}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": True, "version": "gemm"}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": True, "desc_act": False}
NF4 = {
    "quant_method": "bitsandbytes",
    "load_in_4bit": True,
    "bnb_4bit_quant_type": "nf4",
    "bnb_4bit_use_double_quant": True,
}


def compressed_tensors(format, **weights):
    group = {"targets": ["Linear"], "weights": {"num_bits": 4, "strategy": "group", "symmetric": True, **weights}}
    settings = {"format": format, "quantization_status": "compressed", "config_groups": {"group_0": group}}
    return {"quant_method": "compressed-tensors", "ignore": ["lm_head"], **settings}


MXFP4 = compressed_tensors("mxfp4-pack-quantized", type="float", group_size=32)
W4A16 = compressed_tensors("pack-quantized", type="int", group_size=128)
# Each kind of content with its dtype and width, in the order that the safetensors library writes them.
KINDS = {
    "input_scale": ("F32", 4),
    "scale": ("F32", 4),
    "nf4_table": ("F32", 4),
    "absmax_table": ("F32", 4),
    "absmax_scale": ("F32", 4),
    "wide_gain": ("F32", 4),
    "wide_weight": ("F32", 4),
    "int4": ("I32", 4),
    "gptq_zeros": ("I32", 4),
    "gptq_groups": ("I32", 4),
    "gain": ("BF16", 2),
    "weight": ("BF16", 2),
    "large_weight": ("BF16", 2),
    "group_scale": ("F16", 2),
    "block_scale": ("F8_E4M3", 1),
    "fp8": ("F8_E4M3", 1),
    "fp4": ("U8", 1),
    "exponent": ("U8", 1),
    "bytes": ("U8", 1),
}
_POOL = 3_000_017


def stored_as(kind):
    """A tensor's content is one of KINDS, or its very bytes."""
    return KINDS["bytes" if isinstance(kind, bytes) else kind]


@cache
def pool(kind):
    """Random values to cut tensors from, because drawing billions would take minutes."""
    if isinstance(kind, bytes):
        return kind
    rng = np.random.default_rng(0)
    normal = rng.standard_normal(_POOL)
    if kind == "fp4":
        codes = np.clip(rng.standard_normal((_POOL, 2)) * 2.5, -6, 6).astype(ml_dtypes.float4_e2m1fn).view(np.uint8)
        return (codes[:, 0] | codes[:, 1] << 4).tobytes()
    if kind == "int4":
        codes = np.clip(np.rint(rng.standard_normal((4 * _POOL, 2)) * 2.5) + 8, 0, 15).astype(np.uint8)
        return (codes[:, 0] | codes[:, 1] << 4).tobytes()
    values, dtype = {
        "nf4_table": (np.sinh(np.linspace(-1, 1, 16)) / np.sinh(1), np.float32),
        "absmax_table": (np.linspace(-1, 1, 256), np.float32),
        "absmax_scale": (0.01 + 0.001 * np.abs(normal), np.float32),
        # The middle code less one, which is how GPTQ stores it.
        "gptq_zeros": (np.full(_POOL, 0x77777777), np.int32),
        "gptq_groups": (np.arange(_POOL) // 128, np.int32),
        "group_scale": (0.006 + 0.002 * np.abs(normal), np.float16),
        "exponent": (120 + (normal > 0), np.uint8),
        "bytes": (rng.integers(0, 256, _POOL), np.uint8),
        # It covers every input of these models, as a calibrated one does.
        "input_scale": (np.full(_POOL, 0.25), np.float32),
        # With this scale, the block FP8 checkpoint is the bf16 one, quantized.
        "scale": (np.full(_POOL, 2e-4), np.float32),
        "wide_gain": (0.4 + 0.05 * normal, np.float32),
        "wide_weight": (0.02 * normal, np.float32),
        "gain": (0.4 + 0.05 * normal, ml_dtypes.bfloat16),
        "weight": (0.02 * normal, ml_dtypes.bfloat16),
        # These fit in fp16, but the output of a layer that has them does not.
        "large_weight": (8000 * normal, ml_dtypes.bfloat16),
        "block_scale": (rng.uniform(64, 448, _POOL), ml_dtypes.float8_e4m3fn),
        "fp8": (np.clip(100 * normal, -448, 448), ml_dtypes.float8_e4m3fn),
    }[kind]
    return values.astype(dtype).tobytes()


def write_shard(path, tensors):
    dtypes = list(dict.fromkeys(dtype for dtype, _ in KINDS.values()))
    tensors = sorted(tensors, key=lambda tensor: (dtypes.index(stored_as(tensor[1])[0]), tensor[0]))
    header, position = {}, 0
    for name, kind, shape in tensors:
        offsets = [position, position := position + math.prod(shape) * stored_as(kind)[1]]
        header[name] = {"dtype": stored_as(kind)[0], "shape": shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for _, kind, shape in tensors:
            source, size = memoryview(pool(kind)), math.prod(shape) * stored_as(kind)[1]
            for start in range(0, size, len(source)):
                file.write(source[: size - start])


def write(folder, shards, config):
    folder.mkdir(parents=True, exist_ok=True)
    weight_map = {}
    for number, tensors in enumerate(shards, 1):
        file = f"model-{number:05}-of-{len(shards):05}.safetensors"
        write_shard(folder / file, tensors)
        weight_map |= {name: file for name, _, _ in tensors}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))
    (folder / "config.json").write_text(json.dumps({"dtype": "bfloat16", **config}))


def linear(module, rows, cols, quantization):
    if quantization is NVFP4:
        return [
            (f"{module}.weight", "fp4", [rows, cols // 2]),
            (f"{module}.weight_scale", "block_scale", [rows, cols // 16]),
            (f"{module}.weight_scale_2", "scale", []),
            (f"{module}.input_scale", "input_scale", []),
        ]
    if quantization is STATIC_FP8:
        return [
            (f"{module}.weight", "fp8", [rows, cols]),
            (f"{module}.weight_scale", "scale", []),
            (f"{module}.input_scale", "input_scale", []),
        ]
    if quantization is BLOCK_FP8:
        return [
            (f"{module}.weight", "fp8", [rows, cols]),
            (f"{module}.weight_scale_inv", "scale", [rows // 128, cols // 128]),
        ]
    if quantization is MXFP4:
        return [
            (f"{module}.weight_packed", "fp4", [rows, cols // 2]),
            (f"{module}.weight_scale", "exponent", [rows, cols // 32]),
        ]
    if quantization is W4A16:
        return [
            (f"{module}.weight_packed", "int4", [rows, cols // 8]),
            (f"{module}.weight_scale", "group_scale", [rows, cols // 128]),
        ]
    if quantization is AWQ:
        return [
            (f"{module}.qweight", "int4", [cols, rows // 8]),
            (f"{module}.qzeros", "int4", [cols // 128, rows // 8]),
            (f"{module}.scales", "group_scale", [cols // 128, rows]),
        ]
    if quantization is GPTQ:
        return [
            (f"{module}.qweight", "int4", [cols // 8, rows]),
            (f"{module}.qzeros", "gptq_zeros", [cols // 128, rows // 8]),
            (f"{module}.scales", "group_scale", [cols // 128, rows]),
            (f"{module}.g_idx", "gptq_groups", [cols]),
        ]
    if quantization is NF4:
        state = json.dumps({"shape": [rows, cols], "blocksize": 64, "nested_offset": 0.04}).encode()
        return [
            (f"{module}.weight", "bytes", [rows * cols // 2, 1]),
            (f"{module}.weight.absmax", "bytes", [rows * cols // 64]),
            (f"{module}.weight.quant_map", "nf4_table", [16]),
            (f"{module}.weight.nested_absmax", "absmax_scale", [rows * cols // 64 // 256]),
            (f"{module}.weight.nested_quant_map", "absmax_table", [256]),
            (f"{module}.weight.quant_state.bitsandbytes__nf4", state, [len(state)]),
        ]
    return [(f"{module}.weight", "weight", [rows, cols])]


def layer(number, sizes, quantization, experts):
    name, hidden, inner = f"model.layers.{number}", sizes["hidden_size"], sizes["intermediate_size"]
    shared = hidden * sizes["num_key_value_heads"] // sizes["num_attention_heads"]
    tensors = [(f"{name}.{norm}_layernorm.weight", "gain", [hidden]) for norm in ("input", "post_attention")]
    for projection, rows in (("q", hidden), ("k", shared), ("v", shared), ("o", hidden)):
        tensors += linear(f"{name}.self_attn.{projection}_proj", rows, hidden, quantization)
    for mlp in [f"{name}.mlp.experts.{expert}" for expert in range(experts)] or [f"{name}.mlp"]:
        for projection, shape in (("gate", (inner, hidden)), ("up", (inner, hidden)), ("down", (hidden, inner))):
            tensors += linear(f"{mlp}.{projection}_proj", *shape, quantization)
    if experts:
        head = hidden // sizes["num_attention_heads"]
        tensors += [(f"{name}.self_attn.{side}_norm.weight", "gain", [head]) for side in "qk"]
        tensors += linear(f"{name}.mlp.gate", experts, hidden, None)
    return tensors


def with_dead_rows(folder):
    """The first row of each linear layer has decayed so far that every scaled format rounds it to zero."""
    _chat(folder)
    for path in folder.glob("*.safetensors"):
        with path.open("r+b") as file:
            size = int.from_bytes(file.read(8), "little")
            for name, entry in json.loads(file.read(size)).items():
                if name.endswith("_proj.weight"):
                    file.seek(8 + size + entry["data_offsets"][0])
                    file.write(np.full(entry["shape"][1], 1e-39, ml_dtypes.bfloat16).tobytes())


def decoder(
    folder, layers, sizes=LLAMA_8B, quantization=None, experts=0, vocabulary=1024, tokenizer=None, large=None, files=0
):
    """`large` names a tensor whose values make the model overflow fp16. Without `files`, each layer has a shard."""
    shards = [
        [(name, "large_weight" if name == large else kind, shape) for name, kind, shape in tensors]
        for tensors in (layer(number, sizes, quantization, experts) for number in range(layers))
    ]
    config = {"model_type": "qwen3_moe" if experts else "llama", "num_hidden_layers": layers, **sizes}
    tables = [
        (f"{table}.weight", "weight", [vocabulary, sizes["hidden_size"]]) for table in ("model.embed_tokens", "lm_head")
    ]
    shards.append([*tables, ("model.norm.weight", "gain", [sizes["hidden_size"]])])
    if files:
        tensors = [tensor for shard in shards for tensor in shard]
        shards = [tensors[len(tensors) * file // files : len(tensors) * (file + 1) // files] for file in range(files)]
    config |= {"vocab_size": vocabulary, "architectures": ["Qwen3MoeForCausalLM" if experts else "LlamaForCausalLM"]}
    if experts:
        config |= {
            "num_experts": experts,
            "num_experts_per_tok": 8,
            "moe_intermediate_size": sizes["intermediate_size"],
        }
    write(folder, shards, config | ({"quantization_config": quantization} if quantization else {}))
    for file in ("tokenizer.json", "tokenizer_config.json") if tokenizer else ():
        shutil.copyfile(hf_hub_download(tokenizer, file), folder / file)


def vae(folder):
    """SDXL's shapes, in float32 as it is published."""
    widths, tensors = [128, 256, 512, 512], []

    def module(name, outputs, *inputs):
        tensors.append((f"{name}.weight", "wide_weight" if inputs else "wide_gain", [outputs, *inputs]))
        tensors.append((f"{name}.bias", "wide_weight", [outputs]))

    def resnet(name, inputs, outputs):
        for number, width in ((1, inputs), (2, outputs)):
            module(f"{name}.norm{number}", width)
            module(f"{name}.conv{number}", outputs, width, 3, 3)
        if inputs != outputs:
            module(f"{name}.conv_shortcut", outputs, inputs, 1, 1)

    for half, way, own, depth, ends in (
        ("encoder", "down", widths, 2, (3, 8)),
        ("decoder", "up", widths[::-1], 3, (4, 3)),
    ):
        module(f"{half}.conv_in", own[0], ends[0], 3, 3)
        for block, width in enumerate(own):
            for number in range(depth):
                resnet(
                    f"{half}.{way}_blocks.{block}.resnets.{number}", width if number else own[max(block - 1, 0)], width
                )
            if block < len(own) - 1:
                module(f"{half}.{way}_blocks.{block}.{way}samplers.0.conv", width, width, 3, 3)
        for number in range(2):
            resnet(f"{half}.mid_block.resnets.{number}", 512, 512)
        module(f"{half}.mid_block.attentions.0.group_norm", 512)
        for projection in ("to_q", "to_k", "to_v", "to_out.0"):
            module(f"{half}.mid_block.attentions.0.{projection}", 512, 512)
        module(f"{half}.conv_norm_out", own[-1])
        module(f"{half}.conv_out", ends[1], own[-1], 3, 3)
    module("quant_conv", 8, 8, 1, 1)
    module("post_quant_conv", 4, 4, 1, 1)
    folder.mkdir(parents=True, exist_ok=True)
    write_shard(folder / "diffusion_pytorch_model.safetensors", tensors)
    config = {"_class_name": "AutoencoderKL", "block_out_channels": widths, "layers_per_block": 2}
    config |= {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
    (folder / "config.json").write_text(json.dumps(config))


def with_tower(folder):
    """LLaVA with the tower of SigLIP-400M, which takes 729 patches, around the text model of `_chat`."""
    _chat(folder)
    index = json.loads((folder / "model.safetensors.index.json").read_text())
    text = json.loads((folder / "config.json").read_text())
    width, inner, depth = 1152, 4304, 27

    def affine(module, *shape):
        return [
            (f"{module}.weight", "gain" if len(shape) == 1 else "weight", shape),
            (f"{module}.bias", "weight", shape[:1]),
        ]

    tensors = affine("vision_tower.embeddings.patch_embedding", width, 3, 14, 14)
    tensors += [("vision_tower.embeddings.position_embedding.weight", "weight", [729, width])]
    for name in (f"vision_tower.encoder.layers.{number}" for number in range(depth)):
        tensors += affine(f"{name}.layer_norm1", width) + affine(f"{name}.layer_norm2", width)
        tensors += affine(f"{name}.mlp.fc1", inner, width) + affine(f"{name}.mlp.fc2", width, inner)
        for projection in ("q", "k", "v", "out"):
            tensors += affine(f"{name}.self_attn.{projection}_proj", width, width)
    tensors += affine("vision_tower.post_layernorm", width)
    tensors += affine("multi_modal_projector.linear_1", text["hidden_size"], width)
    tensors += affine("multi_modal_projector.linear_2", text["hidden_size"], text["hidden_size"])
    write_shard(folder / "tower.safetensors", tensors)
    index["weight_map"] |= {name: "tower.safetensors" for name, _, _ in tensors}
    vision = {"model_type": "siglip_vision_model", "hidden_size": width, "intermediate_size": inner, "patch_size": 14}
    vision |= {"num_hidden_layers": depth, "num_attention_heads": 16, "image_size": 384, "vision_use_head": False}
    config = {"model_type": "llava", "architectures": ["LlavaForConditionalGeneration"], "text_config": text}
    config |= {"vision_config": vision, "vision_feature_layer": -1, "vision_feature_select_strategy": "full"}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    (folder / "config.json").write_text(json.dumps(config))


_moe = partial(
    decoder,
    sizes={"hidden_size": 256, "intermediate_size": 128, "num_attention_heads": 4, "num_key_value_heads": 2},
    quantization=NVFP4,
    experts=512,
)
_chat = partial(decoder, layers=8, vocabulary=55_296, tokenizer="HuggingFaceTB/SmolLM2-135M-Instruct")
DATA = {
    "bf16": _chat,
    "bf16-two-layers": partial(decoder, layers=2),
    "bf16-tower": with_tower,
    "bf16-dead-rows": with_dead_rows,
    "bf16-overflow": partial(_chat, large="model.layers.1.mlp.down_proj.weight"),
    "static-fp8": partial(_chat, quantization=STATIC_FP8),
    "block-fp8": partial(_chat, quantization=BLOCK_FP8),
    "nvfp4": partial(_chat, quantization=NVFP4),
    "mxfp4": partial(_chat, quantization=MXFP4),
    "awq": partial(_chat, quantization=AWQ),
    "gptq": partial(_chat, quantization=GPTQ),
    "w4a16": partial(_chat, quantization=W4A16),
    "nf4": partial(_chat, quantization=NF4),
    "one-tensor": lambda folder: write(folder, [[("lm_head.weight", "weight", [262_144, 8192])]], {}),
    "moe": partial(_moe, layers=60),
    "moe-large": partial(_moe, layers=6, sizes=QWEN3_30B, experts=128),
    "moe-tenth": partial(_moe, layers=6),
    "shards": partial(_moe, layers=6, files=1000),
    "shards-tenth": partial(_moe, layers=6, files=100),
    "vae": vae,
    "probe-8gb": partial(decoder, layers=14, vocabulary=128_256),
    "probe-2gb": partial(decoder, layers=4, vocabulary=32_000),
    "probe-small": partial(decoder, layers=30, sizes=LLAMA_135M, vocabulary=49_152),
}

if __name__ == "__main__":
    DATA[sys.argv[1]](Path(sys.argv[2]))
