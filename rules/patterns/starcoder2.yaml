id: starcoder2
summary: StarCoder2
explanation: |
  It is built like Llama, but with LayerNorms, biases and an MLP that has no gate. The projections after each norm
  have tight bounds. The residual stream has only loose ones, so it takes a run to measure it.
model_types: [starcoder2]
stock_code_only: true
exact: true
match: ["{prefix}layers.{n}.input_layernorm", "{prefix}layers.{n}.post_attention_layernorm"]

config_keys:
  [num_hidden_layers, intermediate_size, head_dim, sliding_window, rope_scaling, rope_parameters, partial_rotary_factor,
   is_causal]
defaults:
  hidden_size: 3072
  num_attention_heads: 24
  num_key_value_heads: 2
  hidden_act: gelu_pytorch_tanh
  norm_epsilon: 1e-5
  rope_theta: 1e4
  use_bias: true
settings:
  head_size: =head_dim or hidden_size // num_attention_heads
  query_size: =num_attention_heads * head_size
  key_size: =(num_key_value_heads or num_attention_heads) * head_size
unsupported_if:
  - =is_causal == False
  - =get(rope_scaling or rope_parameters, "partial_rotary_factor", partial_rotary_factor) not in (None, 1)
longest_input: =get(rope_scaling or rope_parameters, "original_max_position_embeddings")

flow:
  - {embedding: "{prefix}embed_tokens", outputs: =hidden_size, as: residual}
  - each_layer: "{prefix}layers.{n}"
    count: =num_hidden_layers
    flow:
      - {layer_norm: "{layer}input_layernorm", needs_bias: true, epsilon: =norm_epsilon, from: residual, as: normed}
      - {use: qkv, needs_bias: =use_bias}
      - {use: rotary_attention, window: =sliding_window}
      - {affine: "{layer}self_attn.o_proj", outputs: =hidden_size, needs_bias: =use_bias, as: branch}
      - {add: [residual, branch], as: residual_after_attention}

      - {layer_norm: "{layer}post_attention_layernorm", needs_bias: true, epsilon: =norm_epsilon, as: normed}
      - {use: mlp, up: "{layer}mlp.c_fc", down: "{layer}mlp.c_proj", needs_bias: =use_bias}
      - {add: [residual_after_attention, branch], as: residual}
  - {layer_norm: "{prefix}norm", needs_bias: true, epsilon: =norm_epsilon, from: residual, as: normed}
  - use: decoder_heads
