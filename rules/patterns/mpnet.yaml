id: mpnet
summary: MPNet, with its usual heads
explanation: |
  BERT's block, with a stored bias on the attention scores for the distance between two tokens. A LayerNorm
  follows every residual add, so the stream never accumulates and even the loose bounds stay small.
model_types: [mpnet]
stock_code_only: true
exact: true
match: ["{prefix}encoder.layer.{n}.attention.LayerNorm", "{prefix}encoder.layer.{n}.output.LayerNorm"]

config_keys: [num_hidden_layers, intermediate_size, relative_attention_num_buckets]
defaults: {hidden_size: 768, num_attention_heads: 12, hidden_act: gelu, layer_norm_eps: 1e-12}
settings:
  head_dim: =hidden_size // num_attention_heads
unsupported_if:
  # transformers uses 32 buckets, whatever the size of the table.
  - relative_attention_num_buckets not in (None, 32)

flow:
  - {embedding: "{prefix}embeddings.word_embeddings", outputs: =hidden_size, as: word}
  - {embedding: "{prefix}embeddings.position_embeddings", of: positions, first: 2, outputs: =hidden_size, as: position}
  - {add: [word, position], held_by: "{prefix}embeddings", as: sum_of_embeddings}
  - &norm {layer_norm: "{prefix}embeddings.LayerNorm", needs_bias: true, epsilon: =layer_norm_eps, as: hidden}
  - {score_bias: "{prefix}encoder.relative_attention_bias", as: distance_bias}
  - each_layer: "{prefix}encoder.layer.{n}"
    count: =num_hidden_layers
    flow:
      - &linear {affine: "{layer}attention.attn.q", outputs: =hidden_size, needs_bias: true, from: hidden, as: q}
      - {<<: *linear, affine: "{layer}attention.attn.k", as: k}
      - {<<: *linear, affine: "{layer}attention.attn.v", as: v}
      - attention: [q, k, v]
        head_size: =head_dim
        causal: false
        add_to_scores: distance_bias
        held_by: "{layer}attention.attn"
        as: context
      - {<<: *linear, affine: "{layer}attention.attn.o", from: context, as: branch}
      - {add: [hidden, branch], held_by: "{layer}attention", as: residual_after_attention}
      - {<<: *norm, layer_norm: "{layer}attention.LayerNorm"}
      - {affine: "{layer}intermediate.dense", outputs: =intermediate_size, needs_bias: true}
      - activation: =hidden_act
      - {affine: "{layer}output.dense", outputs: =hidden_size, needs_bias: true, as: branch}
      - {add: [hidden, branch], held_by: "{layer}output", as: residual}
      - {<<: *norm, layer_norm: "{layer}output.LayerNorm"}

  - {affine: "{prefix}pooler.dense", needs_bias: true, first_token: true, from: hidden, optional: true}
  - {activation: tanh, as: pooled}
  - use: encoder_heads
  - if_present: "{outer}lm_head.dense"
    flow:
      - {affine: "{outer}lm_head.dense", from: hidden}
      - activation: gelu
      - {<<: *norm, layer_norm: "{outer}lm_head.layer_norm"}
      # It is trained on masked copies that follow the text, so what it predicts for plain text is not judged.
      - affine: "{outer}lm_head.decoder"
        bias: "{outer}lm_head.bias"
        tied_to: "{prefix}embeddings.word_embeddings"
        final: true
