id: gemma
summary: Gemma, Gemma 2 and Gemma 3, also as the text model of a wrapper
explanation: |
  Every norm multiplies by 1 + weight. From Gemma 2 on, each branch ends with a norm of its own. That bounds
  what a branch can add, so the residual stream can be proved when those gains are moderate. In Gemma 3 and
  Gemma 2 27B they are not, and the stream passes the fp16 limit.
stock_code_only: true
exact: true
match: ["{prefix}layers.{n}.input_layernorm", "{prefix}layers.{n}.pre_feedforward_layernorm",
        "{prefix}layers.{n}.post_feedforward_layernorm"]

families:
  gemma:
    hidden_size: 3072
    num_attention_heads: 16
    num_key_value_heads: 16
    norms_branches: false
    has_window: false
    activation: =first_activation
    query_scalar: =head_dim
    logit_cap: null
  gemma2: {final_logit_softcapping: 30, window_period: 2, score_cap: =attn_logit_softcapping}
  gemma3: &gemma3
    rope_theta: 1e6
    has_qk_norms: true
    has_rope_for_each_layer_type: true
    sees_ahead: =use_bidirectional_attention
    in_paligemma: false
  gemma3_text: *gemma3

config_keys:
  [num_hidden_layers, intermediate_size, layer_types, rope_scaling, rope_parameters, is_causal,
   use_bidirectional_attention, vision_config, num_image_tokens, projection_dim]
defaults:
  hidden_size: 2304
  num_attention_heads: 8
  num_key_value_heads: 4
  head_dim: 256
  rms_norm_eps: 1e-6
  hidden_act: gelu_pytorch_tanh
  hidden_activation: gelu_pytorch_tanh
  query_pre_attn_scalar: 256
  sliding_window: 4096
  sliding_window_pattern: 6
  rope_theta: 1e4
  rope_local_base_freq: 1e4
  attn_logit_softcapping: 50
  final_logit_softcapping: null
settings:
  # What a family's code does. Its row above says where it differs.
  norms_branches: true
  has_qk_norms: false
  has_window: true
  # The last of each so many layers has no window.
  window_period: =sliding_window_pattern
  has_rope_for_each_layer_type: false
  activation: =hidden_activation
  query_scalar: =query_pre_attn_scalar
  score_cap: null
  logit_cap: =final_logit_softcapping
  sees_ahead: false
  in_paligemma: =num_image_tokens or projection_dim

  # What follows from that and the config.
  head_size: =head_dim
  query_size: =num_attention_heads * head_size
  key_size: =num_key_value_heads * head_size
  # The first releases say "gelu" and mean its tanh approximation.
  first_activation: ="gelu_pytorch_tanh" if hidden_act == "gelu" else hidden_act
  slides: >-
    =has_window and (layer_types[layer] == "sliding_attention" if layer_types else (layer + 1) % window_period != 0)
  has_local_rope: =has_rope_for_each_layer_type and slides
  layer_rope: >-
    =get(rope_parameters, "sliding_attention" if slides else "full_attention") if has_rope_for_each_layer_type else None
  global_rope: =rope_scaling or (layer_rope if has_rope_for_each_layer_type else rope_parameters)
  # PaliGemma is trained only on text that follows an image, and a model that sees ahead has nothing to predict.
  predicts_text: =not (in_paligemma or (sees_ahead and has_language_head))
  has_language_head: ="CausalLM" in str(architectures) or "Generation" in str(architectures)
unsupported_if:
  - is_causal == False
  - use_bidirectional_attention and not (sees_ahead or in_paligemma)

blocks:
  norm:
    requires: [module]
    options: {when: true, as: normed}
    flow: [{rms_norm: $module, gain_offset: 1, epsilon: =rms_norm_eps, when: $when, as: $as}]

flow:
  - {embedding: "{prefix}embed_tokens", outputs: =hidden_size, replaced_if: [vision_config]}
  - {scale: sqrt_width, as: residual}
  - {features: residual, held_by: "{prefix}embed_tokens", when: =vision_config, as: residual}
  - each_layer: "{prefix}layers.{n}"
    count: =num_hidden_layers
    flow:
      - {use: norm, module: "{layer}input_layernorm"}
      - use: qkv
      - {use: qk_norms, gain_offset: 1, when: =has_qk_norms}
      - use: rotary_attention
        parameters: =layer_rope if has_local_rope else global_rope
        theta: =get(layer_rope, "rope_theta", rope_local_base_freq if has_local_rope else rope_theta)
        first: =1 if in_paligemma else 0
        score_scale: =1 / sqrt(query_scalar)
        cap: =score_cap
        causal: =not sees_ahead
        sees_whole_image: =vision_config
        window: =None if not slides else sliding_window // 2 + 1 if sees_ahead else sliding_window
      - {affine: "{layer}self_attn.o_proj", outputs: =hidden_size}
      - {use: norm, module: "{layer}post_attention_layernorm", when: =norms_branches, as: branch}
      - {add: [residual, branch], as: residual_after_attention}

      - if: =norms_branches
        flow: [{use: norm, module: "{layer}pre_feedforward_layernorm"}]
        else: [{use: norm, module: "{layer}post_attention_layernorm"}]
      - {use: gated_mlp, activation: =activation}
      - {use: norm, module: "{layer}post_feedforward_layernorm", when: =norms_branches, as: branch}
      - {add: [residual_after_attention, branch], as: residual}
  - {use: norm, module: "{prefix}norm"}
  - use: decoder_heads
    predicts: ="next_token" if predicts_text else None
  - {activation: linear, cap: =logit_cap, when: =logit_cap}
