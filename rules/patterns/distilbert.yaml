id: distilbert
summary: DistilBERT, with its usual heads
explanation: |
  As in BERT, a LayerNorm follows every residual add, so the stream never accumulates and even the loose
  bounds stay small.
model_types: [distilbert]
stock_code_only: true
exact: true
match: ["{prefix}transformer.layer.{n}.sa_layer_norm", "{prefix}transformer.layer.{n}.output_layer_norm"]

config_keys: [n_layers, hidden_dim, hidden_size, num_attention_heads, num_hidden_layers]
defaults: {dim: 768, n_heads: 12, activation: gelu}
settings:
  # transformers takes the usual names for these too.
  width: =hidden_size or dim
  head_dim: =width // (num_attention_heads or n_heads)

flow:
  - {embedding: "{prefix}embeddings.word_embeddings", outputs: =width, as: word}
  - {embedding: "{prefix}embeddings.position_embeddings", of: positions, outputs: =width, as: position}
  - {add: [word, position], held_by: "{prefix}embeddings", as: sum_of_embeddings}
  - &norm {layer_norm: "{prefix}embeddings.LayerNorm", needs_bias: true, epsilon: 1.0e-12, as: hidden}
  - each_layer: "{prefix}transformer.layer.{n}"
    count: =stated("num_hidden_layers", "n_layers")
    flow:
      - &linear {affine: "{layer}attention.q_lin", outputs: =width, needs_bias: true, from: hidden, as: q}
      - {<<: *linear, affine: "{layer}attention.k_lin", as: k}
      - {<<: *linear, affine: "{layer}attention.v_lin", as: v}
      - {attention: [q, k, v], head_size: =head_dim, causal: false, held_by: "{layer}attention", as: context}
      - {<<: *linear, affine: "{layer}attention.out_lin", from: context, as: branch}
      - {add: [hidden, branch], as: residual_after_attention}
      - {<<: *norm, layer_norm: "{layer}sa_layer_norm"}
      - {affine: "{layer}ffn.lin1", outputs: =hidden_dim, needs_bias: true}
      - activation: =activation
      - {affine: "{layer}ffn.lin2", outputs: =width, needs_bias: true, as: branch}
      - {add: [hidden, branch], as: residual}
      - {<<: *norm, layer_norm: "{layer}output_layer_norm"}

  - if_present: "{outer}pre_classifier"
    flow:
      - {affine: "{outer}pre_classifier", needs_bias: true, first_token: true}
      - activation: relu
  - {affine: "{outer}classifier", needs_bias: true, optional: true, final: true}
  - {affine: "{outer}qa_outputs", needs_bias: true, from: hidden, optional: true, final: true}
  - if_present: "{outer}vocab_transform"
    flow:
      - {affine: "{outer}vocab_transform", from: hidden}
      - activation: =activation
      - {<<: *norm, layer_norm: "{outer}vocab_layer_norm"}
      - affine: "{outer}vocab_projector"
        tied_to: "{prefix}embeddings.word_embeddings"
        final: true
        predicts: own_token
