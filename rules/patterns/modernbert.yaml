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

defaults:
  hidden_size: 768
  num_attention_heads: 12
  norm_eps: 1e-5
  norm_bias: false
  global_attn_every_n_layers: 3
  local_attention: 128
  global_rope_theta: 16e4
  local_rope_theta: 1e4
settings:
  head_dim: =hidden_size // num_attention_heads
  slides: =layer_types[layer] == "sliding_attention" if layer_types else layer % global_attn_every_n_layers != 0
  layer_rope: =get(rope_parameters, "sliding_attention" if slides else "full_attention")
  pools: ="SequenceClassification" in str(architectures) or "MultipleChoice" in str(architectures)

flow:
  - {embedding: "{prefix}embeddings.tok_embeddings", outputs: =hidden_size}
  - {layer_norm: "{prefix}embeddings.norm", needs_bias: =norm_bias, epsilon: =norm_eps, as: residual}
  - each_layer: "{prefix}layers.{n}"
    count: [num_hidden_layers]
    flow:
      - {layer_norm: "{layer}attn_norm", needs_bias: =norm_bias, epsilon: =norm_eps, when: =layer > 0, from: residual}
      - {affine: "{layer}attn.Wqkv", outputs: =3 * hidden_size, needs_bias: =attention_bias}
      - split: [q, k, v]
      - &rotate
        rope: q
        head_size: =head_dim
        parameters: =rope_scaling or layer_rope
        theta: =get(layer_rope, "rope_theta", (slides and local_rope_theta) or global_rope_theta)
        held_by: "{layer}attn"
        as: rotated_q
      - {<<: *rotate, rope: k, as: rotated_k}
      - attention: [rotated_q, rotated_k, v]
        head_size: =head_dim
        causal: false
        window: =(sliding_window or local_attention // 2) + 1 if slides else None
        held_by: "{layer}attn"
      - {affine: "{layer}attn.Wo", outputs: =hidden_size, needs_bias: =attention_bias, as: branch}
      - {add: [residual, branch], as: residual_after_attention}
      - {layer_norm: "{layer}mlp_norm", needs_bias: =norm_bias, epsilon: =norm_eps}
      - {affine: "{layer}mlp.Wi", outputs: =2 * intermediate_size, needs_bias: =mlp_bias}
      - split: [gate, up]
      - {activation: gelu, config: [hidden_activation], from: gate, as: gate}
      - {multiply: [gate, up], held_by: "{layer}mlp", as: gate_times_up}
      - {affine: "{layer}mlp.Wo", outputs: =hidden_size, needs_bias: =mlp_bias, as: branch}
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
      - {activation: gelu, config: [classifier_activation]}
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
