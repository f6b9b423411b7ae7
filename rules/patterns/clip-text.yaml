id: clip-text
summary: The text tower of CLIP and SigLIP
explanation: |
  It is described only as a part of the whole model. Alone, it is the text encoder of a diffusion pipeline, which
  may take the output of any of its layers, and that is left to the probe. SigLIP is run without its padding.
part: the text tower
section: text_config
stock_code_only: true
exact: true
match: ["{prefix}embeddings.token_embedding"]

families:
  clip: {}
  siglip:
    {hidden_size: 768, intermediate_size: 3072, num_attention_heads: 12, hidden_act: gelu_pytorch_tanh, layer_norm_eps: 1e-6,
     is_siglip: true}
config_keys: []
defaults:
  {hidden_size: 512, intermediate_size: 2048, num_hidden_layers: 12, num_attention_heads: 8, hidden_act: quick_gelu,
   layer_norm_eps: 1e-5}
settings:
  is_siglip: false
  older: =get(whole_config, "text_config_dict")
unsupported_if:
  - not get(whole_config, "text_config")
  - older and get(older, "hidden_act", "quick_gelu") != hidden_act
  - older and get(older, "num_attention_heads", 8) != num_attention_heads

flow:
  - {embedding: "{prefix}embeddings.token_embedding", outputs: =hidden_size, as: tokens}
  - {embedding: "{prefix}embeddings.position_embedding", of: positions, outputs: =hidden_size, as: positions}
  - {add: [tokens, positions], held_by: "{prefix}embeddings", as: residual}
  - {use: clip_layers, causal: =not is_siglip}
  - {layer_norm: "{prefix}final_layer_norm", epsilon: =layer_norm_eps, needs_bias: true, from: residual, as: last_hidden_state}
  - feed: last_hidden_state
  - take: last
  - if: =is_siglip
    flow: [{affine: "{prefix}head", needs_bias: true, final: true}]
    else:
      - affine: "{outer}text_projection"
        outputs: =get(whole_config, "projection_dim", 512)
        final: true
        as: text_embedding
      - {squared_length: text_embedding, held_by: "{outer}text_projection"}
  # The logits are cosines, times this factor.
  - stored_row: "{outer}logit_scale"
  - activation: exp
  - {shift: "{outer}logit_bias", when: =is_siglip, as: largest_logit}
  - feed: largest_logit
