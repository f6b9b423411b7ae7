id: bert
summary: BERT, RoBERTa and XLM-RoBERTa, with their usual heads
explanation: |
  A LayerNorm follows every residual add, so the stream never accumulates and even the loose bounds
  stay small. Most checkpoints of this shape are proved for every input.
stock_code_only: true
without_config: true
exact: true
match: ["{prefix}encoder.layer.{n}.attention.output.LayerNorm", "{prefix}encoder.layer.{n}.output.LayerNorm"]
unless: ["{prefix}encoder.layer.{n}.crossattention.self.query"]

families:
  bert: {first_position: 0}
  roberta: {}
  xlm-roberta: {}
  camembert: {}

config_keys: [num_hidden_layers, intermediate_size, is_decoder, add_cross_attention, position_embedding_type]
defaults: {hidden_size: 768, num_attention_heads: 12, hidden_act: gelu, layer_norm_eps: 1e-12, pad_token_id: 1}
settings:
  head_dim: =hidden_size // num_attention_heads
  # RoBERTa's positions start after its padding token's id.
  first_position: =pad_token_id + 1
unsupported_if:
  - position_embedding_type not in (None, "absolute")
  - add_cross_attention

flow:
  - {embedding: "{prefix}embeddings.word_embeddings", outputs: =hidden_size, as: word}
  - embedding: "{prefix}embeddings.position_embeddings"
    of: positions
    first: =first_position
    outputs: =hidden_size
    as: position
  - {embedding: "{prefix}embeddings.token_type_embeddings", of: segments, outputs: =hidden_size, as: segment}
  - {add: [word, position, segment], held_by: "{prefix}embeddings", as: sum_of_embeddings}
  - {layer_norm: "{prefix}embeddings.LayerNorm", needs_bias: true, epsilon: =layer_norm_eps, as: hidden}
  - each_layer: "{prefix}encoder.layer.{n}"
    count: =num_hidden_layers
    flow:
      - &linear {affine: "{layer}attention.self.query", outputs: =hidden_size, needs_bias: true, from: hidden, as: q}
      - {<<: *linear, affine: "{layer}attention.self.key", as: k}
      - {<<: *linear, affine: "{layer}attention.self.value", as: v}
      - {attention: [q, k, v], head_size: =head_dim, causal: =is_decoder, held_by: "{layer}attention.self", as: context}
      - {<<: *linear, affine: "{layer}attention.output.dense", from: context, as: branch}
      - {add: [hidden, branch], held_by: "{layer}attention.output", as: residual_after_attention}
      - {layer_norm: "{layer}attention.output.LayerNorm", needs_bias: true, epsilon: =layer_norm_eps, as: hidden}
      - {affine: "{layer}intermediate.dense", outputs: =intermediate_size, needs_bias: true}
      - activation: =hidden_act
      - {affine: "{layer}output.dense", outputs: =hidden_size, needs_bias: true, as: branch}
      - {add: [hidden, branch], held_by: "{layer}output", as: residual}
      - {layer_norm: "{layer}output.LayerNorm", needs_bias: true, epsilon: =layer_norm_eps, as: hidden}

  - {affine: "{prefix}pooler.dense", needs_bias: true, first_token: true, from: hidden, optional: true}
  - {activation: tanh, as: pooled}
  - {affine: "{outer}cls.seq_relationship", optional: true, final: true}
  - use: encoder_heads
  - if_present: "{outer}cls.predictions.transform.dense"
    flow:
      - {affine: "{outer}cls.predictions.transform.dense", from: hidden}
      - activation: =hidden_act
      - {layer_norm: "{outer}cls.predictions.transform.LayerNorm", needs_bias: true, epsilon: =layer_norm_eps}
      - &head
        affine: "{outer}cls.predictions.decoder"
        bias: "{outer}cls.predictions.bias"
        tied_to: "{prefix}embeddings.word_embeddings"
        final: true
        predicts: ="next_token" if is_decoder else "own_token"
  - if_present: "{outer}lm_head.dense"
    flow:
      - {affine: "{outer}lm_head.dense", from: hidden}
      - activation: gelu
      - {layer_norm: "{outer}lm_head.layer_norm", needs_bias: true, epsilon: =layer_norm_eps}
      - {<<: *head, affine: "{outer}lm_head.decoder", bias: "{outer}lm_head.bias"}
