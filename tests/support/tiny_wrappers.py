"""Tiny synthetic models that hold a text model beside a vision or audio tower."""

from tests.support.tiny_decoders import STEP

TOWER = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION = TOWER | {"image_size": 16, "patch_size": 8}
AUDIO = {"d_model": 16, "encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 24}
QWEN_VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 24, "num_heads": 2, "out_hidden_size": 32}
QWEN3_VISION = QWEN_VISION | {"deepstack_visual_indexes": [0], "num_position_embeddings": 16}
LLAMA4_VISION = VISION | {"intermediate_size": 64, "projector_input_dim": 24, "projector_output_dim": 24}
LLAMA4_VISION |= {"vision_output_dim": 24}
STEP_VISION = VISION | {"patch_size": 4}
MROPE = {"rope_type": "default", "rope_theta": 5e6, "mrope_section": [2, 1, 1]}


def wrapped_models(models):
    """`models` has the text models that go inside."""

    def wrapper(family, text_model, model_type, changes=None, **settings):
        text = models[text_model][1] | {"model_type": model_type} | (changes or {})
        return f"{family}ForConditionalGeneration", {"text_config": text} | settings

    def with_vision(family, text_model, model_type=None, **settings):
        return wrapper(family, text_model, model_type or text_model, **{"vision_config": VISION} | settings)

    qwen2 = {"changes": {"rope_parameters": MROPE}}
    qwen3 = {"changes": {"rope_parameters": MROPE | {"mrope_section": [4, 2, 2]}}, "vision_config": QWEN3_VISION}
    return {
        "llava": with_vision("Llava", "llama"),
        "llava-next": with_vision("LlavaNext", "mistral"),
        "llava-next-video": with_vision("LlavaNextVideo", "llama"),
        "llava-onevision": with_vision("LlavaOnevision", "qwen2"),
        "vipllava": with_vision("VipLlava", "llama"),
        "video-llava": with_vision("VideoLlava", "llama"),
        "idefics2": with_vision("Idefics2", "mistral", perceiver_config={"hidden_size": 32, "resampler_depth": 1}),
        "idefics3": with_vision("Idefics3", "llama"),
        "smolvlm": with_vision("SmolVLM", "llama"),
        "internvl": with_vision("InternVL", "qwen3"),
        "ovis2": with_vision(
            "Ovis2", "qwen2", vision_config=VISION | {"vocab_size": 32}, hidden_size=32, vocab_size=300
        ),
        "deepseek-vl": with_vision("DeepseekVL", "llama"),
        "mistral3": with_vision("Mistral3", "ministral3", vision_config=VISION | {"head_dim": 8}),
        "paligemma": with_vision("PaliGemma", "gemma", projection_dim=32),
        "paligemma2": with_vision("PaliGemma", "gemma2", projection_dim=32),
        "gemma3-wrapped": with_vision("Gemma3", "gemma3", "gemma3_text", mm_tokens_per_image=4),
        "gemma4-wrapped": with_vision(
            "Gemma4", "gemma4-per-layer", "gemma4_text", vision_config=TOWER | {"num_key_value_heads": 2, "head_dim": 8}
        ),
        "gemma4-unified-wrapped": with_vision(
            "Gemma4Unified",
            "gemma4-unified",
            "gemma4_unified_text",
            vision_config={"patch_size": 4, "pooling_kernel_size": 2, "mm_embed_dim": 32, "output_proj_dims": 32},
        ),
        "qwen2-vl": wrapper(
            "Qwen2VL",
            "qwen2",
            "qwen2_vl_text",
            **qwen2,
            vision_config={"depth": 1, "embed_dim": 16, "hidden_size": 32, "num_heads": 2},
        ),
        "qwen2.5-vl": wrapper("Qwen2_5_VL", "qwen2", "qwen2_5_vl_text", **qwen2, vision_config=QWEN_VISION),
        "qwen3-vl": wrapper("Qwen3VL", "qwen3", "qwen3_vl_text", **qwen3),
        "qwen3-vl-moe": wrapper("Qwen3VLMoe", "qwen3-moe", "qwen3_vl_moe_text", **qwen3),
        "qwen3.5-wrapped": wrapper("Qwen3_5", "qwen3.5", "qwen3_5_text", vision_config=QWEN3_VISION),
        "qwen3.5-moe-wrapped": wrapper("Qwen3_5Moe", "qwen3.5-moe", "qwen3_5_moe_text", vision_config=QWEN3_VISION),
        "llama4-wrapped": with_vision(
            "Llama4", "llama4", "llama4_text", changes={"interleave_moe_layer_step": 2}, vision_config=LLAMA4_VISION
        ),
        "step3.7": ("Step3p7ForConditionalGeneration", {"text_config": STEP, "vision_config": STEP_VISION}),
        "qwen2-audio": wrapper("Qwen2Audio", "qwen2", "qwen2", audio_config=AUDIO),
        "voxtral": wrapper("Voxtral", "llama", "llama", audio_config=TOWER),
    }
