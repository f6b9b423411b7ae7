id: opt
summary: OPT and Galactica
explanation: |
  A decoder with learnt positions and LayerNorms, whose epsilon is not in the config. OPT-350M puts each norm after
  its sum, and projects its embeddings to the model's width and back.
model_types: [opt]
stock_code_only: true
exact: true
match: ["{prefix}decoder.layers.{n}.self_attn.q_proj", "{prefix}decoder.layers.{n}.fc1"]

config_keys: [num_hidden_layers, ffn_dim, word_embed_proj_dim, _remove_final_layer_norm, is_causal]
defaults:
  hidden_size: 768
  num_attention_heads: 12
  activation_function: relu
  do_layer_norm_before: true
  enable_bias: true
  layer_norm_elementwise_affine: true
settings:
  head_size: =hidden_size // num_attention_heads
  embedding_size: =word_embed_proj_dim or hidden_size
unsupported_if:
  - =not layer_norm_elementwise_affine
  - =is_causal == False

blocks:
  norm:
    requires: [module, when]
    options: {as: normed}
    flow: [{layer_norm: $module, needs_bias: true, when: =$when and layer_norm_elementwise_affine, as: $as}]

flow:
  - {embedding: "{prefix}decoder.embed_tokens", outputs: =embedding_size}
  - {affine: "{prefix}decoder.project_in", outputs: =hidden_size, when: =embedding_size != hidden_size, as: tokens}
  - {embedding: "{prefix}decoder.embed_positions", of: positions, first: 2, outputs: =hidden_size, as: positions}
  - {add: [tokens, positions], as: residual}
  - each_layer: "{prefix}decoder.layers.{n}"
    count: =num_hidden_layers
    flow:
      - {use: norm, module: "{layer}self_attn_layer_norm", when: =do_layer_norm_before}
      - {use: qkv, query_size: =hidden_size, key_size: =hidden_size, needs_bias: =enable_bias}
      - {scale: =1 / sqrt(head_size), from: q, held_by: "{layer}self_attn", as: scaled_q}
      - {attention: [scaled_q, k, v], head_size: =head_size, score_scale: 1, held_by: "{layer}self_attn"}
      - {affine: "{layer}self_attn.out_proj", outputs: =hidden_size, needs_bias: =enable_bias, as: branch}
      - {add: [residual, branch], as: residual_after_attention}
      - {use: norm, module: "{layer}self_attn_layer_norm", when: =not do_layer_norm_before, as: stream}

      - {use: norm, module: "{layer}final_layer_norm", when: =do_layer_norm_before}
      - use: mlp
        up: "{layer}fc1"
        down: "{layer}fc2"
        size: =ffn_dim
        activation: =activation_function
        needs_bias: =enable_bias
      - {add: [stream, branch], as: residual}
      - {use: norm, module: "{layer}final_layer_norm", when: =not do_layer_norm_before, as: residual}
  - {use: norm, module: "{prefix}decoder.final_layer_norm", when: =do_layer_norm_before and not _remove_final_layer_norm}
  - {affine: "{prefix}decoder.project_out", outputs: =embedding_size, when: =embedding_size != hidden_size, as: normed}
  - {use: decoder_heads, embedding: "{prefix}decoder.embed_tokens"}
