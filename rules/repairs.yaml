# What `dtype-lint fix` aims for, and what it needs to know about models.

# A rescale brings the largest measured value this many times under the fp16 limit.
# Inputs that were not tried go higher: 1.7 times on flan-t5-small.
headroom: 4
# Repairs are dropped if the outputs move by more than this share of their size.
# Loading Flan-T5 in bf16 moves them by 0.004.
tolerance: 0.01
# The same with --unsafe-fixes, where weights may be rounded a second time.
estimate_tolerance: 0.25
# With one of these errors a model's values mean nothing. No rescale is planned on them, and no outputs are compared.
damage: [non-finite-value, absurd-value, garbled-output, scale-unusable, scale-inverted]
# An epsilon under this share of the smallest mean square that its norm was given has no effect worth keeping.
negligible_epsilon: 1.0e-4
# A recalibrated float scale covers this many times the largest value that was measured. Half the right range does more
# harm than a thousand times it. Integers lose precision with any margin, and get none.
range_margin: 2

# The modules of a draft layer that stand for the model's own ends, as regular expressions for the last parts of a name.
# From vLLM 0.35: deepseek_mtp.py, glm4_moe_mtp.py and qwen3_5_mtp.py.
draft_ends:
  embeddings: [embed_tokens]
  final_norms: ['shared_head\.norm', 'mtp\.norm']
  heads: ['shared_head\.head']

# Engines keep the scales of float codes in float32, except for these on a GPU that lacks the format. There the Marlin
# kernel takes them in the model's dtype. From marlin_utils_fp8.py and marlin_utils_fp4.py of vLLM 0.35 and SGLang 1.0.1.
scales_in_model_dtype:
  - {scheme: fp8, role: weight, engines: [vllm, sglang]}
  - {scheme: nvfp4, role: global, engines: [sglang]}

# A tower's features take the place of token embeddings, so they must be divided along with the residual stream.
# A tower that has a pattern says where they come from. For the others, these are the ends of the names of the modules that
# give them, by the wrapper's model_type. LLaVA can have any tower. Unless a pattern describes another tower of the model,
# the first must be stored. Tests compare each entry with transformers.
tower_outputs:
  deepseek_vl: [aligner.linear2]
  gemma4: [embed_audio.embedding_projection]
  gemma4_unified: [embedding_projection]
  idefics2: [perceiver_resampler.norm]
  internvl: [multi_modal_projector.linear_2]
  llama4: [multi_modal_projector.linear_1]
  llava: [multi_modal_projector.linear_2]
  llava_next: [multi_modal_projector.linear_2, image_newline]
  llava_next_video: [multi_modal_projector.linear_2, image_newline]
  llava_onevision: [multi_modal_projector.linear_2, image_newline]
  paligemma: [multi_modal_projector.linear]
  qwen2_audio: [multi_modal_projector.linear]
  step3p7: [vit_large_projector]
  video_llava: [multi_modal_projector.linear_2]
  vipllava: [multi_modal_projector.linear_2]
  voxtral: [multi_modal_projector.linear_2]
