# What tensor names mean. Regular expressions match the last parts of a name.

# Clamp limits and masks: huge or infinite on purpose, and no worse for becoming Inf.
sentinel_buffers: ['(in|out)put_(min|max)', masked_bias, '(\w+_)?mask', mask_value]
# Masks under a misleading name, told from a layer's bias by having three dimensions or more.
mask_buffers: ['(attn|attention|crossattention)\.bias']
# Buffers that only keep count, or hold positions or DeepSeek-V4's experts for each token. The last is left in BART by its
# conversion from fairseq.
position_buffers:
  ['\w*inv_freq', '(cos|sin)_cached', '\w*position_(ids|index)', token_type_ids, num_batches_tracked, tid2eid,
   '(en|de)coder\.version']

# Embeddings, which quantizers leave alone.
lookup_tables:
  ['embed_tokens(_per_layer)?', embed_in, embed_positions, wte, wpe, '(?<![^/])(model\.)?shared', relative_attention_bias, embeddings,
   '(word|tok|token|position|positional|token_type)_embeddings?', 'pos_embed(ding)?']
# Embeddings in some models and linear layers in others, such as time_emb_proj. A quantization target tries them.
possible_lookup_tables: ['\w*emb\w*', shared]

# What a tensor of three axes is. A quantization target lists any other large one as not simulated.
stacks_of_experts: ['.*experts.*', 'switch_mlp\.\w+', '(input|output)_linear', '\w*moe\.\w*proj']
convolutions: ['.*conv.*']

# Embeddings with a row for each token of the tokenizer.
token_tables: [embed_tokens, embed_in, wte, shared, 'embed(dings?)?', '(word|tok|token)_embeddings?']
# A token with one of these in its text, or under a condition that has one, is not part of a plain text chat.
optional_in_chat:
  [tool, function, python, document, citation, think, reason, image, img, vision, video, audio, media, pad]

# Modules that start at zero so that they change nothing at first, and may be saved that way: the second half of
# a LoRA and other adapters, ControlNet's zero convolutions, and the modulation and last layer of diffusion models.
zero_initialised:
  ['(lora_B|lora_embedding_A|lora_E|lora[._]up|lora_linear_layer\.up|\w+_lora\.up|lora_b|lokr_w\w+|hada_w\w+|oft_\w+|boft_\w+)(\..*)?',
   '\w*adapter\w*(\.\w+)*\.\w*up\w*', diff, '\w*zero_(conv|linear|proj)\w*(\..*)?', 'middle_block_out(\..*)?',
   'controlnet_(down_blocks|mid_block|blocks|single_blocks|x_embedder)(\..*)?', 'controlnet_cond_embedding\.conv_out',
   'input_hint_block\.14', '(before|after)_proj', '(?i:\w*ada_?(ln|norm)\w*)(\..*)?', '\w*modulation(\..*)?',
   '(img|txt)_mod\.\w+', 'norm\w*\.linear', 'final_layer\.linear', proj_out, conv_out, 'sampling_offsets', 'attention_weights']
# The last linear layer of an attention or MLP block.
branch_ends: [o_proj, out_proj, c_proj, down_proj, fc2, wo, w2, 'output\.dense', 'attention\.dense', dense_4h_to_h]

# Position tables and learnt tokens, which can be zero in part or in whole.
fixed_tables:
  ['\w*pos(ition(al|s)?)?_(emb|enc|bias|table)\w*(\.\w+)?', 'embed_positions(\.\w+)?', wpe, pe, '\w*rel(ative)?_(pos|attention_bias)\w*',
   '(token_type|segment|task_type|tile)_embeddings?', '\w*tile_positional_embedding\.embedding', '(cls|mask|register|dist|reg)_tokens?']
# Gates and routers, which may start at zero. One is reported only if the same gate of another layer is not zero.
gates: ['(\w+_)?gat(e|ing)(\.\d+)?', router]
# Biases that are added to the experts' scores, for the choice among them. From conversion_mapping.py in transformers 5.27.1.
router_biases: [e_score_correction_bias, expert_bias, router_bias, '(mlp|ffn)\.gate\.bias']
norm_gains: ['(?i:\w*norm\w*|ln(_\w+|\d*)|\w+_ln)\.(weight|gamma|scale|g)']
variances: ['(running|moving)_var(iance)?', exp_avg_sq]
attention_modules: ['(?i:\w*att(n|ention)\w*)\..*']

# Siblings that engines load as one matrix, in the order that they are stacked.
fused_groups:
  - [q_proj, k_proj, v_proj]
  - [gate_proj, up_proj]
  - [w1, w3]
  # vLLM 0.35.0 and SGLang 1.0.1: models/bert.py
  - [query, key, value]
  - [q_a_proj, kv_a_proj_with_mqa]
  - [q_a_proj, kv_proj]
  - [wq_a, wkv]
  # vLLM 0.35.0 and SGLang 1.0.1: models/qwen3_5.py
  - [in_proj_qkv, in_proj_z]
  - [in_proj_b, in_proj_a]

# Config keys that seem to change a model's arithmetic. If a pattern does not read one, it neither proves nor runs.
arithmetic_settings: '(^|_)(multiplier|mult|scale|scaling|scalar|softcap|softcapping|clip|clamp|alibi|mup|swiglu_limit)(_|$)'
# These look like such keys, but only set a size or concern training or images.
harmless_settings:
  [ffn_dim_multiplier, scale_factor, multi_scale, gradient_clip, grad_clip, loss_scale, mtp_loss_scaling_factor]
# For these, 1 changes the arithmetic too: it replaces attention's usual factor, or is a limit.
not_neutral_at_one: 'attn|attention|softmax|query|softcap|clip|clamp|limit'

# Classes that predict text.
language_model_classes: 'CausalLM|LMHeadModel|DoubleHeadsModel|ConditionalGeneration|MaskedLM|PreTraining|ImageTextToText|ChatModel'
# What follows the family's name in transformers' own classes, as in LlamaForCausalLM.
stock_class_endings:
  [Model, EncoderModel, LMHeadModel, WithLMHeadModel, ModelWithLMHead, DoubleHeadsModel, ForCausalLM, ForMaskedLM,
   ForConditionalGeneration, ForPreTraining, ForSequenceClassification, ForTokenClassification, ForQuestionAnswering,
   ForMultipleChoice, ForNextSentencePrediction, ForImageClassification, ForMaskedImageModeling,
   VisionModel, VisionModelWithProjection]
# Families whose classes are not named after their model type.
class_names: {hunyuan_v1_dense: HunYuanDenseV1}
# Model types that hold a text model, and run text through it unchanged.
wrappers:
  [llava, llava_next, llava_next_video, llava_onevision, vipllava, video_llava, idefics2, idefics3, smolvlm, internvl,
   mistral3, paligemma, qwen3_vl, qwen3_vl_moe, ovis2, deepseek_vl, qwen2_audio, voxtral, kimi_k25, qwen3_5,
   qwen3_5_moe, llama4, step3p7]
# Model types whose official releases have an auto_map. Engines run them with their own code, so they are run here too.
published_with_code:
  [deepseek_v2, deepseek_v3, deepseek_v32, falcon, kimi_k2, kimi_k25, kimi_linear, mimo, mimo_v2_flash, minimax_m2,
   nemotron_h, phi3, step3p5, step3p7]
# Model types whose FP8 cache has a layout of its own, which the run does not round to, each with the engines that use it
# unless they are told otherwise. vLLM 0.35.0: models/deepseek_v4/attention.py. SGLang 1.0.1: arg_groups/overrides.py
own_fp8_caches:
  deepseek_v4: [vllm, sglang]
