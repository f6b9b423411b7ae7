id: phi
summary: Phi-1, Phi-1.5 and Phi-2
explanation: |
  Attention and the MLP read the same LayerNorm, so their first projections have tight bounds. The residual stream
  has only loose ones, so it takes a run to measure it.
model_types: [phi]
stock_code_only: true
exact: true
match: ["{prefix}layers.{n}.input_layernorm"]

config_keys:
  [num_hidden_layers, intermediate_size, num_key_value_heads, head_dim, qk_layernorm, rope_scaling, rope_parameters,
   is_causal, vision_config]
defaults:
  hidden_size: 2048
  num_attention_heads: 32
  hidden_act: gelu_new
  layer_norm_eps: 1e-5
  rope_theta: 1e4
  partial_rotary_factor: 0.5
settings:
  head_size: =head_dim or hidden_size // num_attention_heads
  query_size: =num_attention_heads * head_size
  key_size: =(num_key_value_heads or num_attention_heads) * head_size
unsupported_if:
  - =is_causal == False
longest_input: =get(rope_scaling or rope_parameters, "original_max_position_embeddings")

blocks:
  norm:
    requires: [module, from]
    options: {size: null, as: normed}
    flow: [{layer_norm: $module, size: $size, needs_bias: true, epsilon: =layer_norm_eps, from: $from, as: $as}]

flow:
  - {embedding: "{prefix}embed_tokens", outputs: =hidden_size, replaced_if: [vision_config], as: residual}
  - {features: residual, held_by: "{prefix}embed_tokens", when: =vision_config, as: residual}
  - each_layer: "{prefix}layers.{n}"
    count: =num_hidden_layers
    flow:
      - {use: norm, module: "{layer}input_layernorm", from: residual}
      - {use: qkv, needs_bias: true}
      - if: =qk_layernorm
        flow:
          - {use: norm, module: "{layer}self_attn.q_layernorm", size: =head_size, from: q, as: q}
          - {use: norm, module: "{layer}self_attn.k_layernorm", size: =head_size, from: k, as: k}
      - {use: rotary_attention, share: =partial_rotary_factor}
      - {affine: "{layer}self_attn.dense", outputs: =hidden_size, needs_bias: true, as: attended}
      - {use: mlp, up: "{layer}mlp.fc1", down: "{layer}mlp.fc2", needs_bias: true}
      - {add: [attended, branch], as: both_branches}
      - {add: [both_branches, residual], as: residual}
  - {use: norm, module: "{prefix}final_layernorm", from: residual}
  - {use: decoder_heads, needs_bias: true}
