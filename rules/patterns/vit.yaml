id: vit
summary: ViT
explanation: |
  The patch convolution is bounded over the pixel range in preprocessor_config.json. Without that file the
  range is taken as -3 to 3, which holds every usual normalization.
model_types: [vit]
stock_code_only: true
without_config: true
exact: true
match: ["{prefix}encoder.layer.{n}.layernorm_before", "{prefix}embeddings.patch_embeddings.projection"]

config_keys: [hidden_size, num_hidden_layers, intermediate_size]
defaults:
  {hidden_act: gelu, layer_norm_eps: 1e-12, num_attention_heads: 12, image_size: 224, patch_size: 16, num_channels: 3,
   qkv_bias: true}
settings:
  # A model for grey images, or whose sizes are given as pairs, is bounded and not run.
  is_usual: =num_channels == 3 and "[" not in str(image_size) + str(patch_size)
  crops: =get(processor_config, "do_center_crop", get(processor_config, "crop_size"))
  given_side: =get(get(processor_config, "crop_size" if crops else "size"), "height", image_size)
# transformers refuses such an image, unless it is told to interpolate the positions.
unsupported_if: [is_usual and given_side != image_size]

flow:
  - if: =is_usual
    flow: [{image: =image_size, patch: =patch_size}]
    else: [{input: image}]
  - {use: vit_embeddings, side: =image_size // patch_size if is_usual else None, resample: nearest}
  - each_layer: "{prefix}encoder.layer.{n}"
    count: =num_hidden_layers
    flow:
      - {layer_norm: "{layer}layernorm_before", epsilon: =layer_norm_eps, needs_bias: true, from: residual, as: normed}
      - use: vit_attention
      - {add: [residual, branch], as: residual_after_attention}
      - {layer_norm: "{layer}layernorm_after", epsilon: =layer_norm_eps, needs_bias: true}
      - {affine: "{layer}intermediate.dense", outputs: =intermediate_size}
      - activation: =hidden_act
      - {affine: "{layer}output.dense", outputs: =hidden_size, as: branch}
      - {add: [residual_after_attention, branch], as: residual}
  - {layer_norm: "{prefix}layernorm", epsilon: =layer_norm_eps, needs_bias: true, from: residual, as: last_hidden_state}
  - feed: last_hidden_state
  - {take: first, from: last_hidden_state, as: class_token}
  - {affine: "{prefix}pooler.dense", needs_bias: true, optional: true, final: true}
  - {affine: "{outer}classifier", needs_bias: true, from: class_token, optional: true, final: true}
