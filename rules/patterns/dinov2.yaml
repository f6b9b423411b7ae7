id: dinov2
summary: DINOv2
explanation: |
  It is built like ViT, with a learnt factor on each branch. Its positions are interpolated to the size of
  the image, so it is run at the size to which its processor crops.
model_types: [dinov2]
stock_code_only: true
exact: true
match: ["{prefix}encoder.layer.{n}.layer_scale1.lambda1", "{prefix}encoder.layer.{n}.norm1"]

config_keys: [hidden_size, num_hidden_layers]
defaults:
  {hidden_act: gelu, layer_norm_eps: 1e-6, num_attention_heads: 12, image_size: 224, patch_size: 14, num_channels: 3,
   qkv_bias: true, mlp_ratio: 4, use_swiglu_ffn: false}
settings:
  mlp_size: =int(hidden_size * mlp_ratio)
unsupported_if: [num_channels != 3]

flow:
  - image: =get(get(processor_config, "crop_size"), "height", image_size)
    patch: =patch_size
    any_size: true
  - {use: vit_embeddings, side: =image_size // patch_size, resample: bicubic}
  - each_layer: "{prefix}encoder.layer.{n}"
    count: =num_hidden_layers
    flow:
      - {layer_norm: "{layer}norm1", epsilon: =layer_norm_eps, needs_bias: true, from: residual, as: normed}
      - use: vit_attention
      - {scale: "{layer}layer_scale1.lambda1", as: branch}
      - {add: [residual, branch], as: residual_after_attention}
      - {layer_norm: "{layer}norm2", epsilon: =layer_norm_eps, needs_bias: true}
      - if: =use_swiglu_ffn
        flow:
          - {affine: "{layer}mlp.weights_in", outputs: =(int(mlp_size * 2 / 3) + 7) // 8 * 16, needs_bias: true}
          - split: [gate, up]
          - {activation: silu, from: gate, as: gate}
          - {multiply: [gate, up], held_by: "{layer}mlp", as: gate_times_up}
          - {affine: "{layer}mlp.weights_out", outputs: =hidden_size, needs_bias: true}
        else:
          - {affine: "{layer}mlp.fc1", outputs: =mlp_size, needs_bias: true}
          - activation: =hidden_act
          - {affine: "{layer}mlp.fc2", outputs: =hidden_size, needs_bias: true}
      - {scale: "{layer}layer_scale2.lambda1", as: branch}
      - {add: [residual_after_attention, branch], as: residual}
  - {layer_norm: "{prefix}layernorm", epsilon: =layer_norm_eps, needs_bias: true, from: residual, as: last_hidden_state}
  - feed: last_hidden_state
  - if_present: "{outer}classifier"
    flow:
      - {take: first, from: last_hidden_state, as: class_token}
      - {take: patches, from: last_hidden_state}
      - {take: mean, as: mean_patch}
      - join: [class_token, mean_patch]
      - {affine: "{outer}classifier", needs_bias: true, final: true}
