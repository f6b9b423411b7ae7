id: whisper
summary: Whisper, from its log-mel features to its logits
explanation: |
  The encoder is run on sounds, and the decoder attends to its output while it reads text. The encoder's residual
  stream starts at a GELU, which no factor passes through, so it cannot be rescaled. The decoder's can.
model_types: [whisper]
stock_code_only: true
exact: true
match: ["{prefix}encoder.layers.{n}.self_attn_layer_norm", "{prefix}encoder.layers.{n}.final_layer_norm"]

config_keys: [encoder_layers, decoder_layers, encoder_ffn_dim, decoder_ffn_dim]
defaults:
  d_model: 384
  num_mel_bins: 80
  max_source_positions: 1500
  encoder_attention_heads: 6
  decoder_attention_heads: 6
  activation_function: gelu
  decoder_start_token_id: 50257
  # The model's code works out a factor from this, and never uses it.
  scale_embedding: false
settings:
  frames_per_second: =get(processor_config, "sampling_rate", 16000) / get(processor_config, "hop_length", 160)
# transformers refuses the features that such a processor gives.
unsupported_if:
  - get(processor_config, "feature_size", num_mel_bins) != num_mel_bins
  - >-
    get(processor_config, "chunk_length")
    and int(get(processor_config, "chunk_length") * frames_per_second) != 2 * max_source_positions

blocks:
  attention:
    requires: [heads]
    options:
      module: "{layer}self_attn"
      norm: "{layer}self_attn_layer_norm"
      keys_from: normed
      causal: false
      as: residual_after_attention
    flow:
      - {layer_norm: $norm, needs_bias: true, from: stream, as: normed}
      - use: bart_attention
        module: $module
        heads: $heads
        from: normed
        keys_from: $keys_from
        causal: $causal
        has_key_bias: false
        scales_queries: true
      - {add: [stream, branch], as: $as}
      - {value: $as, as: stream}
  mlp:
    requires: [size]
    flow:
      - {layer_norm: "{layer}final_layer_norm", needs_bias: true, from: stream}
      - {use: bart_mlp, size: $size}
      - {add: [stream, branch], as: residual}
      - {value: residual, as: stream}

flow:
  - sound: =2 * max_source_positions
    multiple: 2
    size: =num_mel_bins
    rate: =get(processor_config, "sampling_rate", 16000)
    window: =get(processor_config, "n_fft", 400)
    hop: =get(processor_config, "hop_length", 160)
  - &convolution {convolution: "{prefix}encoder.conv1", outputs: =d_model, kernel: 3, padding: 1, needs_bias: true}
  - {activation: gelu, held_by: "{prefix}encoder"}
  - {<<: *convolution, convolution: "{prefix}encoder.conv2", stride: 2}
  - {activation: gelu, held_by: "{prefix}encoder", as: frames}
  - {embedding: "{prefix}encoder.embed_positions", of: positions, along: frames, outputs: =d_model, as: position}
  - {add: [frames, position], held_by: "{prefix}encoder", as: stream}
  - each_layer: "{prefix}encoder.layers.{n}"
    count: =encoder_layers
    flow:
      - {use: attention, heads: =encoder_attention_heads}
      - {use: mlp, size: =encoder_ffn_dim}
  - {layer_norm: "{prefix}encoder.layer_norm", needs_bias: true, from: stream, as: encoded}

  - embedding: &table "{prefix}decoder.embed_tokens"
    of: decoder_tokens
    first: =decoder_start_token_id
    outputs: =d_model
    as: word
  - {embedding: "{prefix}decoder.embed_positions", of: positions, outputs: =d_model, as: position}
  - {add: [word, position], held_by: "{prefix}decoder", as: stream}
  - each_layer: "{prefix}decoder.layers.{n}"
    count: =decoder_layers
    flow:
      - {use: attention, heads: =decoder_attention_heads, causal: true}
      - use: attention
        module: "{layer}encoder_attn"
        norm: "{layer}encoder_attn_layer_norm"
        heads: =decoder_attention_heads
        keys_from: encoded
        as: residual_after_cross_attention
      - {use: mlp, size: =decoder_ffn_dim}
  - {layer_norm: "{prefix}decoder.layer_norm", needs_bias: true, from: stream}
  - {affine: "{outer}proj_out", tied_to: *table, optional: true, final: true, predicts: next_token}
