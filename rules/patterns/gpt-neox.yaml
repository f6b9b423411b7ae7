id: gpt-neox
summary: GPT-NeoX and Pythia
explanation: |
  Pre-norm blocks with LayerNorm, in which attention and the MLP usually read the same residual stream. The
  projections after each norm have tight bounds. The stream has only loose ones, so it takes a run to measure it.
model_types: [gpt_neox]
stock_code_only: true
exact: true
match: ["{prefix}layers.{n}.input_layernorm", "{prefix}layers.{n}.attention.query_key_value"]

config_keys: [num_hidden_layers, intermediate_size, is_causal]
defaults:
  hidden_size: 6144
  num_attention_heads: 64
  hidden_act: gelu
  layer_norm_eps: 1e-5
  rotary_emb_base: 1e4
  rotary_pct: 0.25
  use_parallel_residual: true
  attention_bias: true
settings:
  head_size: =hidden_size // num_attention_heads
unsupported_if:
  - is_causal == False

flow:
  - {embedding: "{prefix}embed_in", outputs: =hidden_size, as: residual}
  - each_layer: "{prefix}layers.{n}"
    count: =num_hidden_layers
    flow:
      - {layer_norm: "{layer}input_layernorm", needs_bias: true, epsilon: =layer_norm_eps, from: residual}
      - {affine: "{layer}attention.query_key_value", outputs: =3 * hidden_size, needs_bias: =attention_bias}
      - split: [q, k, v]
        sizes: =[head_size, head_size, head_size]
      - {use: rotary_attention, module: "{layer}attention", theta: =rotary_emb_base, share: =rotary_pct}
      - {affine: "{layer}attention.dense", outputs: =hidden_size, needs_bias: =attention_bias, as: attended}
      - {add: [residual, attended], when: =not use_parallel_residual, from: residual, as: residual_after_attention}
      - {layer_norm: "{layer}post_attention_layernorm", needs_bias: true, epsilon: =layer_norm_eps}
      - {affine: "{layer}mlp.dense_h_to_4h", outputs: =intermediate_size, needs_bias: true}
      - activation: =hidden_act
      - {affine: "{layer}mlp.dense_4h_to_h", outputs: =hidden_size, needs_bias: true, as: branch}
      - {add: [branch, attended], when: =use_parallel_residual, as: both_branches}
      - {add: [residual_after_attention, both_branches], as: residual}
  - {layer_norm: "{prefix}final_layer_norm", needs_bias: true, epsilon: =layer_norm_eps, from: residual, as: normed}
  - affine: ["{outer}embed_out", "{outer}lm_head"]
    tied_to: "{prefix}embed_in"
    optional: true
    final: true
    predicts: next_token
  - {affine: ["{outer}score", "{outer}classifier", "{outer}qa_outputs"], from: normed, optional: true, final: true}
