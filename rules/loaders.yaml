# What each engine's loader does with a quantized checkpoint, and the versions in which its source was seen to do so.
# An engine that is listed may behave otherwise in other versions.

# It reads the tensor names to find the linear layers that are not quantized, when the config lists none.
finds_float_layers:
  # vLLM 0.18.1 to 0.35.0: maybe_update_config in model_executor/layers/quantization/auto_awq.py and auto_gptq.py.
  awq: {vllm: ">=0.18.1"}
  # SGLang 1.0.1: _CheckpointTensorManifest in srt/layers/quantization/gptq/gptq.py. 0.5.20 does not have it.
  gptq: {vllm: ">=0.18.1", sglang: ">=1.0.1"}

# It never reads the stored zero points of symmetric GPTQ on an NVIDIA GPU. Older versions also have a kernel that does.
ignores_symmetric_zero_points:
  vllm: ">=0.22.0"  # zero_points=False in model_executor/layers/quantization/auto_gptq.py
  sglang: ">=0.5.20"  # only the Marlin kernel is left: srt/layers/quantization/gptq/schemes/gptq_linear.py

# It takes a ModelOpt ignore entry to match every module whose name contains the entry.
matches_substrings:
  vllm: ""  # vLLM 0.35.0: is_layer_excluded in model_executor/layers/quantization/modelopt.py

# How it matches the entries of an ignore list with a module's name. The first entry that fits counts.
#   whole-names   the entry is the whole name, or in compressed-tensors a regular expression for it
#   endings       the entry is the name's last parts
#   dotted-parts  the entry is some of the name's parts in a row
#   substrings    the entry is any piece of the name
#   loaded-names  as the method defines it, but with the name that the module has after `renamed_by_transformers`
#   nothing       it does not read the list
ignore_matching:
  # 0.35.0: is_layer_skipped in model_executor/layers/quantization/utils/quant_utils.py, and should_ignore_layer in
  # compressed_tensors/utils.py there. The endings are in models/glm5next and model_executor/models/bailing_moe_v3.py.
  vllm:
    - {methods: [fp8], model_types: [glm5_next, bailing_hybrid, bailing_moe_v3_vl], matching: endings}
    - {methods: [fp8, fbgemm-fp8, compressed-tensors], matching: whole-names}
  # 0.5.10, 0.5.11 and 1.0.1: is_layer_skipped in srt/layers/quantization/utils.py.
  # See https://github.com/sgl-project/sglang/pull/23467 for the substrings.
  sglang:
    - {methods: [fp8], versions: "<0.5.11", matching: substrings}
    - {methods: [fp8], matching: dotted-parts}
  # 5.27.1: only quantizers/quantizer_finegrained_fp8.py renames the entries. GPTQConfig drops the key `dynamic`.
  transformers:
    - {methods: [compressed-tensors, bitsandbytes, awq, fbgemm-fp8], matching: loaded-names}
    - {methods: [gptq], matching: nothing}

# An entry can name the layer that vLLM and SGLang make of these projections.
fused_names:
  qkv_proj: [q_proj, k_proj, v_proj]
  gate_up_proj: [gate_proj, up_proj]
  fused_qkv_a_proj: [q_a_proj, kv_a_proj_with_mqa]
  in_proj_qkvz: [in_proj_qkv, in_proj_z]
  in_proj_ba: [in_proj_b, in_proj_a]

# The starts of stored names that transformers 5.27.1 changes (conversion_mapping.py). Every entry that fits is applied.
renamed_by_transformers:
  - model_types: &with_language_model
      [aria, audioflamingo3, aya_vision, fuyu, gemma3, glmasr, got_ocr2, granite_speech, internvl, kimi_k25, llava,
       llava_next, llava_next_video, llava_onevision, minimax_m3_vl, mistral3, mllama, paligemma, qwen2_audio,
       video_llava, vipllava, voxtral]
    stored: '^language_model\.model\.'
    loaded: model.language_model.
  - {model_types: *with_language_model, stored: '^language_model\.lm_head$', loaded: lm_head}
  - model_types: *with_language_model
    stored: '^(vision_tower|image_tower|video_tower|audio_tower|multi_modal_projector)\.(vision_model\.)?'
    loaded: 'model.\1.'
  - {model_types: [qwen2_vl, qwen2_5_vl], stored: '^model\.layers\.', loaded: model.language_model.layers.}
  - {model_types: [qwen2_vl, qwen2_5_vl], stored: '^visual\.', loaded: model.visual.}
  - {model_types: [nemotron_h], stored: '^backbone\.', loaded: model.}

# Its other new names for layers and for modules outside them. Only advice uses these, and ignore lists are not held to them.
# 5.27.1: conversion_mapping.py
also_renamed_by_transformers:
  - {model_types: [gpt_neox], stored: '^embed_out$', loaded: lm_head}
  - {model_types: [qwen2_vl, qwen2_5_vl], stored: '^model\.(embed_tokens|norm)$', loaded: 'model.language_model.\1'}
  - {model_types: [gemma4_unified], stored: '\bembed_vision(?=\.embedding_projection$)', loaded: embed_vision.multimodal_embedder}
  - {model_types: [gemma4_unified], stored: '\bvision_embedder\b', loaded: embed_vision}
  - model_types: [vit, deit, beit, ijepa, vit_mae, vit_msn, vivit, audio-spectrogram-transformer]
    stored: '\bencoder\.layer\.'
    loaded: layers.

# It casts a router's fp32 bias to the model's dtype, in these model types. vLLM 0.35.0 and SGLang 1.0.1 make that
# parameter in fp32, and transformers 5.27.1 does so or lists it in _keep_in_fp32_modules_strict for other types.
casts_router_bias:
  transformers: [laguna, longcat_flash, minimax_m2, minimax_m3_vl, minimax_m3_vl_text, step3p5, step3p7]

# It builds a draft layer from the main model's quantization config, for these methods.
quantizes_draft_layers:
  # 0.35.0: deepseek_mtp.py, glm4_moe_mtp.py and qwen3_5_mtp.py in model_executor/models.
  vllm: [fp8, modelopt, compressed-tensors]
  # 1.0.1: deepseek_nextn.py and glm4_moe_nextn.py in srt/models, which leave it unquantized in ModelOpt's NVFP4.
  sglang: [fp8]
