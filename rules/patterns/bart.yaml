id: bart
summary: BART, with its usual heads
explanation: |
  A LayerNorm follows every residual add, as in BERT, so the stream never accumulates.
  The decoder reads the encoder's tokens, shifted by one.
model_types: [bart]
stock_code_only: true
exact: true
match: ["{prefix}encoder.layers.{n}.self_attn_layer_norm", "{prefix}encoder.layers.{n}.final_layer_norm"]

config_keys: [encoder_layers, decoder_layers, encoder_ffn_dim, decoder_ffn_dim, tie_word_embeddings]
defaults:
  d_model: 1024
  encoder_attention_heads: 16
  decoder_attention_heads: 16
  activation_function: gelu
  scale_embedding: false
  decoder_start_token_id: 2
# The encoder and the decoder then have tables of their own.
unsupported_if: [tie_word_embeddings == False]

blocks:
  embeddings:
    requires: [stack, of, first]
    flow:
      - embedding: &table ["{prefix}shared", "{prefix}encoder.embed_tokens", "{prefix}decoder.embed_tokens"]
        of: $of
        first: $first
        outputs: =d_model
      - {scale: sqrt_width, when: =scale_embedding, as: word}
      - {embedding: $stack.embed_positions, of: positions, first: 2, outputs: =d_model, as: position}
      - {add: [word, position], held_by: $stack, as: sum_of_embeddings}
      - {layer_norm: $stack.layernorm_embedding, needs_bias: true, as: hidden}
  add_and_norm:
    requires: [norm, sum]
    flow:
      - {add: [hidden, branch], as: $sum}
      - {layer_norm: $norm, needs_bias: true, as: hidden}

flow:
  - {use: embeddings, stack: "{prefix}encoder", of: tokens, first: 0}
  - each_layer: "{prefix}encoder.layers.{n}"
    count: =encoder_layers
    flow:
      - {use: bart_attention, module: "{layer}self_attn", heads: =encoder_attention_heads, from: hidden}
      - {use: add_and_norm, norm: "{layer}self_attn_layer_norm", sum: residual_after_attention}
      - {use: bart_mlp, size: =encoder_ffn_dim}
      - {use: add_and_norm, norm: "{layer}final_layer_norm", sum: residual}
  - {value: hidden, as: encoded}

  - {use: embeddings, stack: "{prefix}decoder", of: decoder_tokens, first: =decoder_start_token_id}
  - each_layer: "{prefix}decoder.layers.{n}"
    count: =decoder_layers
    flow:
      - {use: bart_attention, module: "{layer}self_attn", heads: =decoder_attention_heads, causal: true, from: hidden}
      - {use: add_and_norm, norm: "{layer}self_attn_layer_norm", sum: residual_after_attention}
      - use: bart_attention
        module: "{layer}encoder_attn"
        heads: =decoder_attention_heads
        from: hidden
        keys_from: encoded
      - {use: add_and_norm, norm: "{layer}encoder_attn_layer_norm", sum: residual_after_cross_attention}
      - {use: bart_mlp, size: =decoder_ffn_dim}
      - {use: add_and_norm, norm: "{layer}final_layer_norm", sum: residual}

  - {affine: "{outer}qa_outputs", needs_bias: true, from: hidden, optional: true, final: true}
  - if_present: "{outer}classification_head.dense"
    flow:
      - {affine: "{outer}classification_head.dense", outputs: =d_model, needs_bias: true, from: hidden}
      - activation: tanh
      - {affine: "{outer}classification_head.out_proj", needs_bias: true, final: true}
  - if: ="Classification" not in str(architectures) and "QuestionAnswering" not in str(architectures)
    flow:
      - {affine: "{outer}lm_head", tied_to: *table, from: hidden, optional: true, final: true, predicts: next_token}
      - {shift: "{outer}final_logits_bias", optional: true}
