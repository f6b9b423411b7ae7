id: olmo2
summary: OLMo 2, OLMo 3 and EXAONE 4
explanation: |
  Each branch ends with an RMSNorm and starts with none. So the residual stream has a close bound, and the
  projections that read it have loose ones.
stock_code_only: true
exact: true
match: ["{prefix}layers.{n}.post_attention_layernorm", "{prefix}layers.{n}.post_feedforward_layernorm"]

families:
  olmo2: {}
  olmo3:
    rope_theta: 5e5
    has_window: true
    layer_rope: >-
      =get(rope_parameters, "sliding_attention") if slides else rope_scaling or get(rope_parameters, "full_attention")
    # transformers keeps its own base for the sliding layers, and SGLang takes the config's.
    unsupported_if:
      - =rope_theta != 5e5
      - =rope_parameters and (rope_scaling or not get(rope_parameters, "full_attention"))
      - =get(layer_rope, "partial_rotary_factor", 1) != 1
  exaone4:
    num_key_value_heads: 32
    has_qkv_biases: false
    norms_all_heads: false
    has_window: true
    period: =sliding_window_pattern
    rotates: =slides or not sliding_window
    # vLLM then rotates in every layer, and transformers in none.
    unsupported_if: ['=sliding_window and layer_types and "sliding_attention" not in layer_types']

config_keys:
  [num_hidden_layers, intermediate_size, head_dim, attention_bias, layer_types, rope_scaling, rope_parameters,
   partial_rotary_factor, is_causal, vision_config]
defaults:
  hidden_size: 4096
  num_attention_heads: 32
  num_key_value_heads: null
  hidden_act: silu
  rms_norm_eps: 1e-5
  rope_theta: 1e4
  sliding_window: 4096
  sliding_window_pattern: 4
settings:
  # What a family's code does. Its row above says where it differs.
  has_qkv_biases: =attention_bias
  # Whether the norms of queries and keys take all heads together.
  norms_all_heads: true
  has_window: false
  # Where layer_types does not say, the last of so many layers has no window.
  period: 4
  rotates: true
  layer_rope: =rope_scaling or rope_parameters

  # What follows from that and the config.
  head_size: =head_dim or hidden_size // num_attention_heads
  query_size: =num_attention_heads * head_size
  key_size: =(num_key_value_heads or num_attention_heads) * head_size
  slides: >-
    =has_window and sliding_window
    and (layer_types[layer] == "sliding_attention" if layer_types else (layer + 1) % period)
unsupported_if:
  - =is_causal == False
  - =get(rope_scaling or rope_parameters, "partial_rotary_factor", partial_rotary_factor) not in (None, 1)
longest_input: =get(rope_scaling or rope_parameters, "original_max_position_embeddings")

flow:
  - {embedding: "{prefix}embed_tokens", outputs: =hidden_size, replaced_if: [vision_config], as: residual}
  - {features: residual, held_by: "{prefix}embed_tokens", when: =vision_config, as: residual}
  - each_layer: "{prefix}layers.{n}"
    count: =num_hidden_layers
    flow:
      - {use: qkv, needs_bias: =has_qkv_biases, from: residual}
      - use: qk_norms
        query_size: =query_size if norms_all_heads else head_size
        key_size: =key_size if norms_all_heads else head_size
      - {use: rotary_attention, rotates: =rotates, parameters: =layer_rope, window: =sliding_window if slides else None}
      - {affine: "{layer}self_attn.o_proj", outputs: =hidden_size, needs_bias: =has_qkv_biases}
      - {rms_norm: "{layer}post_attention_layernorm", epsilon: =rms_norm_eps, as: branch}
      - {add: [residual, branch], as: residual_after_attention}

      - {use: gated_mlp, from: residual_after_attention}
      - {rms_norm: "{layer}post_feedforward_layernorm", epsilon: =rms_norm_eps, as: branch}
      - {add: [residual_after_attention, branch], as: residual}
  - {rms_norm: "{prefix}norm", epsilon: =rms_norm_eps, from: residual, as: normed}
  - use: decoder_heads
