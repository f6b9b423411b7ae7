id: t5
summary: T5, mT5 and Flan-T5
explanation: |
  The projections after each RMSNorm have tight bounds. The feed-forward output (DenseReluDense.wo) and
  the residual stream, where these models really overflow, have only loose ones, so it takes a run to see that.
  The decoder reads the encoder's tokens, shifted by one.
stock_code_only: true
without_config: true
exact: true
match: ["{prefix}encoder.block.{n}.layer.0.layer_norm", "{prefix}encoder.block.{n}.layer.1.layer_norm"]

families:
  t5: {}
  mt5: {feed_forward_proj: gated-gelu, scales_output: false}

config_keys:
  [d_model, d_ff, num_heads, num_layers, num_decoder_layers, is_gated_act, dense_act_fn, decoder_start_token_id,
   tie_word_embeddings, scale_decoder_outputs]
defaults:
  d_kv: 64
  layer_norm_epsilon: 1e-6
  relative_attention_max_distance: 128
  feed_forward_proj: relu
settings:
  # Only the original T5, whose head is its embedding, scales the decoder's output.
  scales_output: =tie_word_embeddings != False and scale_decoder_outputs != False
  inner_size: =num_heads * d_kv
  is_gated: ="gated-" in feed_forward_proj if is_gated_act == None else is_gated_act
  activation: =dense_act_fn or ("gelu_new" if feed_forward_proj == "gated-gelu" else feed_forward_proj)

blocks:
  attention:
    requires: [module, from, as]
    options: {kind: SelfAttention, keys_from: normed, causal: false, add_to_scores: distance_bias}
    flow:
      - {rms_norm: $module.layer_norm, epsilon: =layer_norm_epsilon, from: $from, as: normed}
      - {affine: $module.$kind.q, outputs: =inner_size, as: q}
      - {affine: $module.$kind.k, outputs: =inner_size, from: $keys_from, as: k}
      - {affine: $module.$kind.v, outputs: =inner_size, from: $keys_from, as: v}
      - attention: [q, k, v]
        head_size: =d_kv
        score_scale: 1
        causal: $causal
        add_to_scores: $add_to_scores
        held_by: $module.$kind
      - {affine: $module.$kind.o, outputs: =d_model, as: branch}
      - {add: [$from, branch], held_by: $module, as: $as}

  feed_forward:
    requires: [module, from]
    options: {mlp: $module.DenseReluDense}
    flow:
      - {rms_norm: $module.layer_norm, epsilon: =layer_norm_epsilon, from: $from, as: normed}
      - if: =is_gated
        flow:
          - use: gated_mlp
            module: $mlp
            gate: $mlp.wi_0
            up: $mlp.wi_1
            down: $mlp.wo
            size: =d_ff
            outputs: =d_model
            activation: =activation
        else:
          - {affine: [$mlp.wi, $mlp.wi_0], outputs: =d_ff}
          - activation: =activation
          - {affine: $mlp.wo, outputs: =d_model, as: branch}
      - {add: [$from, branch], held_by: $module, as: residual}

flow:
  - {embedding: ["{prefix}shared", "{prefix}encoder.embed_tokens"], outputs: =d_model, as: residual}
  - score_bias: "{prefix}encoder.block.0.layer.0.SelfAttention.relative_attention_bias"
    max_distance: =relative_attention_max_distance
    as: distance_bias
  - each_layer: "{prefix}encoder.block.{n}"
    count: =num_layers
    flow:
      - {use: attention, module: "{layer}layer.0", from: residual, as: residual_after_attention}
      - {use: feed_forward, module: "{layer}layer.1", from: residual_after_attention}
  - {rms_norm: "{prefix}encoder.final_layer_norm", epsilon: =layer_norm_epsilon, from: residual, as: encoded}

  - if_present: ["{prefix}decoder.final_layer_norm", "{prefix}decoder.block.0.layer.0.layer_norm"]
    flow:
      - embedding: ["{prefix}shared", "{prefix}decoder.embed_tokens"]
        of: decoder_tokens
        first: =decoder_start_token_id or 0
        outputs: =d_model
        as: residual
      - score_bias: "{prefix}decoder.block.0.layer.0.SelfAttention.relative_attention_bias"
        max_distance: =relative_attention_max_distance
        as: distance_bias
      - each_layer: "{prefix}decoder.block.{n}"
        count: =stated("num_decoder_layers", "num_layers")
        flow:
          - {use: attention, module: "{layer}layer.0", causal: true, from: residual, as: residual_after_attention}
          # The first T5 checkpoints store this table, and nothing reads it.
          - {score_bias: "{layer}layer.1.EncDecAttention.relative_attention_bias", optional: true}
          - use: attention
            module: "{layer}layer.1"
            kind: EncDecAttention
            keys_from: encoded
            add_to_scores: null
            from: residual_after_attention
            as: residual_after_cross_attention
          - {use: feed_forward, module: "{layer}layer.2", from: residual_after_cross_attention}
      - {rms_norm: "{prefix}decoder.final_layer_norm", epsilon: =layer_norm_epsilon, from: residual}
      - {scale: inverse_sqrt_width, when: =scales_output, as: scaled_output}
      - {affine: "{prefix}lm_head", tied_to: "{prefix}shared", optional: true, final: true, predicts: next_token}
