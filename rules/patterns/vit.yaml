id: vit
summary: ViT
explanation: |
  The patch convolution is bounded over the pixel range in preprocessor_config.json, and run on ordinary
  images. Without that file the range is taken as -3 to 3, which holds every usual normalization.
model_types: [vit]
stock_code_only: true
without_config: true
exact: true
match: ["{prefix}encoder.layer.{n}.layernorm_before", "{prefix}embeddings.patch_embeddings.projection"]

config_keys: [hidden_size, num_hidden_layers, intermediate_size]
defaults: {hidden_act: gelu}

flow:
  - input: image
  - {affine: "{prefix}embeddings.patch_embeddings.projection", as: patch}
  - {embedding: ["{prefix}embeddings.cls_token", "{prefix}embeddings.mask_token"], as: token}
  - {either: [patch, token], as: token}
  - {embedding: "{prefix}embeddings.position_embeddings", as: position}
  - {add: [token, position], as: residual}
  - each_layer: "{prefix}encoder.layer.{n}"
    count: =num_hidden_layers
    flow:
      - {layer_norm: "{layer}layernorm_before", needs_bias: true, from: residual, as: normed}
      - {affine: "{layer}attention.attention.query", outputs: =hidden_size, as: q}
      - {affine: "{layer}attention.attention.key", outputs: =hidden_size, from: normed}
      - {affine: "{layer}attention.attention.value", outputs: =hidden_size, from: normed, as: v}
      - attention: [q, v]
      - {affine: "{layer}attention.output.dense", outputs: =hidden_size, as: branch}
      - {add: [residual, branch], as: residual_after_attention}
      - {layer_norm: "{layer}layernorm_after", needs_bias: true}
      - {affine: "{layer}intermediate.dense", outputs: =intermediate_size}
      - activation: =hidden_act
      - {affine: "{layer}output.dense", outputs: =hidden_size, as: branch}
      - {add: [residual_after_attention, branch], as: residual}
  - {layer_norm: "{prefix}layernorm", needs_bias: true, from: residual, as: normed}
  - {affine: "{prefix}pooler.dense", needs_bias: true, optional: true}
  - {affine: "{outer}classifier", needs_bias: true, from: normed, optional: true, final: true}
