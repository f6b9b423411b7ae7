id: cohere
summary: Cohere's Command R, Command A and Aya
explanation: |
  Attention and the MLP read the same LayerNorm, which has no bias. The logits are scaled down after the head, so
  the head's own output must fit too.

  In the model_type cohere2, only the layers with a window are rotated. vLLM's window is one token longer than that
  of transformers, which the run follows.
stock_code_only: true
exact: true
match: ["{prefix}layers.{n}.input_layernorm"]

families:
  cohere: {rope_theta: 5e5}
  cohere2: {has_window: true}

config_keys:
  [num_hidden_layers, intermediate_size, num_key_value_heads, head_dim, attention_bias, use_qk_norm, rms_norm_eps,
   layer_types, rope_scaling, rope_parameters, partial_rotary_factor, is_causal, vision_config]
defaults:
  hidden_size: 8192
  num_attention_heads: 64
  hidden_act: silu
  layer_norm_eps: 1e-5
  logit_scale: 0.0625
  rope_theta: 1e4
  sliding_window: 4096
  sliding_window_pattern: 4
settings:
  has_window: false

  head_size: =head_dim or hidden_size // num_attention_heads
  query_size: =num_attention_heads * head_size
  key_size: =(num_key_value_heads or num_attention_heads) * head_size
  slides: >-
    =has_window and sliding_window
    and (layer_types[layer] == "sliding_attention" if layer_types else (layer + 1) % sliding_window_pattern)
unsupported_if:
  - =use_qk_norm
  # With the first, vLLM takes RMSNorms. It also reads head_dim, which transformers then ignores.
  - =rms_norm_eps
  - =has_window and query_size != hidden_size
  - =is_causal == False
  - =get(rope_scaling or rope_parameters, "partial_rotary_factor", partial_rotary_factor) not in (None, 1)
longest_input: =get(rope_scaling or rope_parameters, "original_max_position_embeddings")

flow:
  - {embedding: "{prefix}embed_tokens", outputs: =hidden_size, replaced_if: [vision_config], as: residual}
  - {features: residual, held_by: "{prefix}embed_tokens", when: =vision_config, as: residual}
  - each_layer: "{prefix}layers.{n}"
    count: =num_hidden_layers
    flow:
      - {layer_norm: "{layer}input_layernorm", epsilon: =layer_norm_eps, from: residual, as: normed}
      - {use: qkv, needs_bias: =attention_bias}
      - use: rotary_attention
        rotates: =slides or not has_window
        interleaved: true
        window: =sliding_window if slides else None
      - {affine: "{layer}self_attn.o_proj", outputs: =hidden_size, needs_bias: =attention_bias, as: branch}
      - {add: [residual, branch], as: residual_after_attention}
      - use: gated_mlp
      - {add: [residual_after_attention, branch], as: residual}
  - {layer_norm: "{prefix}norm", epsilon: =layer_norm_eps, from: residual, as: normed}
  - use: decoder_heads
  - {scale: =logit_scale, when: '=not architectures or "CausalLM" in str(architectures)', as: scaled_logits}
