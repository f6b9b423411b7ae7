id: gpt2
summary: GPT-2
explanation: |
  Pre-norm blocks with LayerNorm. Its Conv1D layers store the transpose of a Linear weight.
model_types: [gpt2]
stock_code_only: true
without_config: true
exact: true
match: ["{prefix}h.{n}.attn.c_attn", "{prefix}h.{n}.mlp.c_fc"]
unless: ["{prefix}h.{n}.ln_cross_attn"]

config_keys: [n_layer, n_inner, scale_attn_by_inverse_layer_idx, add_cross_attention]
defaults: {n_embd: 768, n_head: 12, activation_function: gelu_new, layer_norm_epsilon: 1e-5, scale_attn_weights: true}
settings:
  head_dim: =n_embd // n_head
  score_scale: >-
    =(1 / sqrt(head_dim) if scale_attn_weights else 1) / (layer + 1 if scale_attn_by_inverse_layer_idx else 1)
unsupported_if:
  - add_cross_attention

flow:
  - {embedding: "{prefix}wte", outputs: =n_embd, as: token}
  - {embedding: "{prefix}wpe", of: positions, outputs: =n_embd, as: position}
  - {add: [token, position], as: residual}
  - each_layer: "{prefix}h.{n}"
    count: =n_layer
    flow:
      - {layer_norm: "{layer}ln_1", needs_bias: true, epsilon: =layer_norm_epsilon, from: residual}
      - &conv1d {affine: "{layer}attn.c_attn", outputs: =3 * n_embd, transposed: true, needs_bias: true}
      - split: [q, k, v]
      - {attention: [q, k, v], head_size: =head_dim, score_scale: =score_scale, held_by: "{layer}attn"}
      - {<<: *conv1d, affine: "{layer}attn.c_proj", outputs: =n_embd, as: branch}
      - {add: [residual, branch], as: residual_after_attention}
      - {layer_norm: "{layer}ln_2", needs_bias: true, epsilon: =layer_norm_epsilon}
      - {<<: *conv1d, affine: "{layer}mlp.c_fc", outputs: =n_inner or 4 * n_embd}
      - activation: =activation_function
      - {<<: *conv1d, affine: "{layer}mlp.c_proj", outputs: =n_embd, as: branch}
      - {add: [residual_after_attention, branch], as: residual}
  - {layer_norm: "{prefix}ln_f", needs_bias: true, epsilon: =layer_norm_epsilon, from: residual, as: normed}
  - {use: decoder_heads, embedding: "{prefix}wte"}
