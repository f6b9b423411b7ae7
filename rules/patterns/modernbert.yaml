id: modernbert
summary: ModernBERT, with its usual heads
explanation: |
  Unlike BERT, it normalizes before each branch, so its residual stream accumulates. The projections after
  each LayerNorm have tight bounds. The MLP outputs and the stream have only loose ones, so it takes a run to
  measure them.
model_types: [modernbert]
stock_code_only: true
exact: true
match: ["{prefix}layers.{n}.attn.Wqkv", "{prefix}layers.{n}.mlp_norm"]

config_keys:
  [num_hidden_layers, intermediate_size, attention_bias, mlp_bias, layer_types, sliding_window, rope_scaling,
   rope_parameters, classifier_pooling]
defaults:
  hidden_size: 768
  num_attention_heads: 12
  hidden_activation: gelu
  classifier_activation: gelu
  norm_eps: 1e-5
  norm_bias: false
  global_attn_every_n_layers: 3
  local_attention: 128
  global_rope_theta: 16e4
  local_rope_theta: 1e4
settings:
  head_size: =hidden_size // num_attention_heads
  slides: =layer_types[layer] == "sliding_attention" if layer_types else layer % global_attn_every_n_layers != 0
  layer_rope: =get(rope_parameters, "sliding_attention" if slides else "full_attention")
  pools: ="SequenceClassification" in str(architectures) or "MultipleChoice" in str(architectures)

flow:
  - {embedding: "{prefix}embeddings.tok_embeddings", outputs: =hidden_size}
  - {layer_norm: "{prefix}embeddings.norm", needs_bias: =norm_bias, epsilon: =norm_eps, as: residual}
  - each_layer: "{prefix}layers.{n}"
    count: =num_hidden_layers
    flow:
      - {layer_norm: "{layer}attn_norm", needs_bias: =norm_bias, epsilon: =norm_eps, when: =layer > 0, from: residual}
      - {affine: "{layer}attn.Wqkv", outputs: =3 * hidden_size, needs_bias: =attention_bias}
      - split: [q, k, v]
      - use: rotary_attention
        module: "{layer}attn"
        parameters: =rope_scaling or layer_rope
        theta: =get(layer_rope, "rope_theta", (slides and local_rope_theta) or global_rope_theta)
        causal: false
        window: =(sliding_window or local_attention // 2) + 1 if slides else None
      - {affine: "{layer}attn.Wo", outputs: =hidden_size, needs_bias: =attention_bias, as: branch}
      - {add: [residual, branch], as: residual_after_attention}
      - {layer_norm: "{layer}mlp_norm", needs_bias: =norm_bias, epsilon: =norm_eps, as: normed}
      - use: fused_gated_mlp
        gate_up: "{layer}mlp.Wi"
        down: "{layer}mlp.Wo"
        activation: =hidden_activation
        needs_bias: =mlp_bias
      - {add: [residual_after_attention, branch], as: residual}
  - {layer_norm: "{prefix}final_norm", needs_bias: =norm_bias, epsilon: =norm_eps, from: residual, as: hidden}

  - if_present: "{outer}head.dense"
    flow:
      - if: =pools and classifier_pooling == "mean"
        flow:
          # The mean over the tokens is attention whose scores are all zero. tanh keeps the unscaled ones small.
          - {activation: tanh, as: small}
          - {attention: [small, small, hidden], head_size: =hidden_size, score_scale: 0, causal: false}
      - {affine: "{outer}head.dense", outputs: =hidden_size, first_token: =pools}
      - activation: =classifier_activation
      - {layer_norm: "{outer}head.norm", needs_bias: =norm_bias, epsilon: =norm_eps}
      - if_present: "{outer}classifier"
        flow:
          - {affine: "{outer}classifier", final: true}
        else:
          - affine: "{outer}decoder"
            tied_to: "{prefix}embeddings.tok_embeddings"
            optional: true
            final: true
            predicts: own_token
