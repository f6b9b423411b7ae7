"""Tiny synthetic models that take images, each with its image processor, and running them in transformers."""

import copy

import numpy as np
import torch
import transformers as tf
from PIL import Image

from tests.support import tiny_models

IMAGE_TOKEN = 5
SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
VISION = SIZES | {"image_size": 24, "patch_size": 4, "layer_norm_eps": 1e-4}
TEXT = SIZES | {"vocab_size": 300, "bos_token_id": 1, "eos_token_id": 299, "pad_token_id": 0}
DINO = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 36, "patch_size": 4}
GEMMA4 = SIZES | {"num_key_value_heads": 1, "head_dim": 16, "patch_size": 4, "pooling_kernel_size": 2}
GEMMA4 |= {"position_embedding_size": 64}
SIGLIP, PIXTRAL = VISION | {"model_type": "siglip_vision_model"}, SIZES | {"image_size": 40, "patch_size": 4}
QWEN = {"depth": 2, "hidden_size": 32, "intermediate_size": 48, "num_heads": 2, "out_hidden_size": 32, "patch_size": 4}
QWEN2 = {"depth": 2, "embed_dim": 16, "hidden_size": 32, "mlp_ratio": 3, "num_heads": 2, "patch_size": 4}
QWEN3 = QWEN | {"num_position_embeddings": 36, "deepstack_visual_indexes": [0, 1]}
# With so small a base, every pair turns enough to show a wrong position.
MROPE = {"rope_type": "default", "rope_theta": 10.0}

STRETCHED = {"size": {"height": 24, "width": 24}, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}
CROPPED = {"size": {"shortest_edge": 29}, "crop_size": {"height": 24, "width": 24}}
TILED = {"size": {"longest_edge": 50}, "max_image_size": {"longest_edge": 24}, "do_image_splitting": False}
BY_AREA = {"patch_size": 4, "size": {"shortest_edge": 16 * 24, "longest_edge": 50 * 60}}
FILLED = {"patch_size": 4, "pooling_kernel_size": 2, "max_soft_tokens": 70}


def _wrapper(family, text_model, model_type, vision, text=None, **settings):
    text = tiny_models.MODELS[text_model][1] | {"model_type": model_type} | (text or {})
    config = {"text_config": text, "vision_config": vision, "image_token_id": IMAGE_TOKEN} | settings
    return f"{family}ForConditionalGeneration", config


def _qwen(family, text_model, model_type, vision, sections, **rope):
    text = {"rope_parameters": MROPE | {"mrope_section": sections} | rope}
    return *_wrapper(family, text_model, model_type, vision, text), "Qwen2VL", BY_AREA


# Each has its class and config, and its image processor's class and config.
MODELS = {
    "vit": ("ViTForImageClassification", VISION, "ViT", STRETCHED),
    "vit-pooled": ("ViTModel", VISION | {"qkv_bias": False}, "ViT", STRETCHED),
    "dinov2": ("Dinov2ForImageClassification", DINO, "Bit", CROPPED),
    "dinov2-swiglu": ("Dinov2Model", DINO | {"use_swiglu_ffn": True, "image_size": 16}, "Bit", CROPPED),
    "clip": ("CLIPModel", {"vision_config": VISION, "text_config": TEXT, "projection_dim": 16}, "CLIP", CROPPED),
    "clip-vision": ("CLIPVisionModelWithProjection", VISION | {"projection_dim": 16}, "CLIP", CROPPED),
    "siglip": ("SiglipModel", {"vision_config": VISION, "text_config": TEXT}, "Siglip", STRETCHED),
    "siglip-vision": ("SiglipVisionModel", VISION, "Siglip", STRETCHED),
    "llava": (*_wrapper("Llava", "llama", "llama", VISION), "Llava", CROPPED | {"do_pad": True}),
    "llava-siglip": (
        *_wrapper("Llava", "qwen2", "qwen2", SIGLIP, vision_feature_layer=-1, vision_feature_select_strategy="full"),
        "Siglip",
        STRETCHED,
    ),
    "gemma3": (
        *_wrapper("Gemma3", "gemma3", "gemma3_text", VISION | {"vision_use_head": False}, mm_tokens_per_image=9),
        "Gemma3",
        STRETCHED,
    ),
    "smolvlm": (*_wrapper("SmolVLM", "llama", "llama", VISION, scale_factor=3), "SmolVLM", TILED),
    "idefics3": (*_wrapper("Idefics3", "llama", "llama", VISION), "Idefics3", TILED),
    "mistral3": (
        *_wrapper("Mistral3", "ministral3", "ministral3", PIXTRAL),
        "Pixtral",
        # Its processor multiplies the patch size by that of the merged squares.
        {"size": {"longest_edge": 40}, "patch_size": 8},
    ),
    "qwen2-vl": _qwen("Qwen2VL", "qwen2", "qwen2_vl_text", QWEN2, [1, 2, 1]),
    "qwen2.5-vl": _qwen(
        "Qwen2_5_VL", "qwen2", "qwen2_5_vl_text", QWEN | {"window_size": 24, "fullatt_block_indexes": [1]}, [1, 1, 2]
    ),
    "qwen3-vl": _qwen("Qwen3VL", "qwen3", "qwen3_vl_text", QWEN3, [5, 2, 1]),
    "qwen3-vl-moe": _qwen("Qwen3VLMoe", "qwen3-moe", "qwen3_vl_moe_text", QWEN3, [4, 2, 2]),
    "qwen3.5": _qwen("Qwen3_5", "qwen3.5", "qwen3_5_text", QWEN3, [2, 1, 1], partial_rotary_factor=0.5),
    "gemma4": (
        *_wrapper(
            "Gemma4",
            "gemma4",
            "gemma4_text",
            GEMMA4 | {"standardize": True},
            {"use_bidirectional_attention": "vision"},
        ),
        "Gemma4",
        FILLED,
    ),
    "gemma4-clipped": (
        *_wrapper("Gemma4", "gemma4-per-layer", "gemma4_text", GEMMA4 | {"use_clipped_linears": True}),
        "Gemma4",
        FILLED,
    ),
}


def config_of(name):
    return getattr(tf, MODELS[name][0]).config_class(**copy.deepcopy(MODELS[name][1]))


def build(name):
    torch.manual_seed(0)
    model = getattr(tf, MODELS[name][0])._from_config(config_of(name), experts_implementation="eager").eval()
    for key, tensor in model.state_dict().items():
        if key.endswith(("put_min", "put_max")):
            tensor.fill_(2 if key.endswith("max") else -2)
        elif key.endswith(("std_bias", "std_scale")):
            tensor.uniform_(0.5, 1.5)
        elif key.endswith(("mm_input_projection_weight", "position_embedding_table")):
            tensor.normal_(std=0.05)
        elif key.endswith("patch_embed.proj.weight"):
            # Fresh patches are so small that the fixed epsilon of Qwen's first norm would rule a rescale out.
            tensor.normal_(std=0.2)
        elif "vision" in key and key.endswith("q_norm.weight"):
            tensor.fill_(0.25)  # Its scores are not scaled otherwise, and so would magnify any rounding.
    return model


def processor_of(name, **changes):
    return getattr(tf, f"{MODELS[name][2]}ImageProcessorPil")(**MODELS[name][3] | changes)


def save(name, model, folder, **changes):
    model.save_pretrained(folder)
    processor_of(name, **changes).save_pretrained(folder)
    if "text_config" in MODELS[name][1]:
        tiny_models.byte_tokenizer().save_pretrained(folder)
    return folder


def load(name, folder):
    model_class = getattr(tf, MODELS[name][0])
    return model_class.from_pretrained(folder, dtype=torch.float32, experts_implementation="eager").eval()


def picture(path, height=45, width=61):
    Image.fromarray(np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)).save(path)
    return path


def inputs_of(name, model, image, ids):
    """Arguments for one image. A model that takes its features gets them after the first of these tokens."""
    inputs = dict(processor_of(name)(images=[Image.open(image)], return_tensors="pt"))
    inputs = {key: value for key, value in inputs.items() if key not in ("rows", "cols", "num_crops")}
    features = inputs.pop("num_soft_tokens_per_image", None)
    inputs["pixel_values"] = inputs["pixel_values"].to(model.dtype)
    if not MODELS[name][0].endswith("Generation"):
        return inputs | ({"input_ids": torch.tensor([ids])} if "text_config" in MODELS[name][1] else {})
    if features is None:
        with torch.no_grad():
            found = model.model.get_image_features(**inputs).pooler_output
        features = [torch.cat(list(found)).shape[0]]
    tokens = torch.tensor([[ids[0], *[IMAGE_TOKEN] * int(features[0]), *ids[1:]]])
    types = {"gemma3": "token_type_ids", "gemma4": "mm_token_type_ids"}.get(model.config.model_type)
    types = "mm_token_type_ids" if name.startswith("qwen") else types
    return inputs | {"input_ids": tokens} | ({types: (tokens == IMAGE_TOKEN).long()} if types else {})
