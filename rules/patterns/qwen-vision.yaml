id: qwen-vision
summary: The vision tower and the mergers of Qwen2-VL, Qwen2.5-VL, Qwen3-VL and Qwen3.5
explanation: |
  It takes images of any size, as two equal frames of a video. A merger turns each square of patches into one feature.
  Qwen3-VL has further mergers, whose features are added to the text model's residual stream after its first layers.
part: the vision tower
section: vision_config
stock_code_only: true
exact: true
match: ["{prefix}patch_embed.proj"]

families:
  qwen2_vl:
    <<: &qwen2 {depth: 32, patch_size: 14, is_qwen2: true, side: 48}
    hidden_size: 3584
    hidden_act: quick_gelu
    width: =embed_dim
    mlp_size: =int(embed_dim * mlp_ratio)
    feature_size: =hidden_size
  qwen2_5_vl: {<<: *qwen2, hidden_size: 3584, intermediate_size: 3420, hidden_act: silu, is_qwen2_5: true}
  qwen3_vl: &qwen3_vl {tapped_layers: =deepstack_visual_indexes}
  qwen3_vl_moe: *qwen3_vl
  qwen3_5: {}
  qwen3_5_moe: {}

config_keys: [rope_parameters, head_dim]
defaults:
  depth: 27
  hidden_size: 1152
  embed_dim: 1280
  intermediate_size: 4304
  mlp_ratio: 4
  out_hidden_size: 3584
  hidden_act: gelu_pytorch_tanh
  num_heads: 16
  in_channels: 3
  patch_size: 16
  temporal_patch_size: 2
  spatial_merge_size: 2
  num_position_embeddings: 2304
  window_size: 112
  fullatt_block_indexes: [7, 15, 23, 31]
  deepstack_visual_indexes: [8, 16, 24]
  rope_theta: 10000
settings:
  # Qwen2-VL and Qwen2.5-VL have no table of positions, and no bias on their patches.
  is_qwen2: false
  # It has RMSNorms, a gated MLP, and in most layers attention within windows.
  is_qwen2_5: false
  width: =hidden_size
  mlp_size: =intermediate_size
  feature_size: =out_hidden_size
  # The layers whose outputs go to the further mergers.
  tapped_layers: []
  # The patches along each side of the largest built-in image.
  side: =max(int(sqrt(num_position_embeddings)), spatial_merge_size)
  head_size: =width // num_heads
  window_side: =window_size // spatial_merge_size // patch_size * spatial_merge_size
unsupported_if:
  - in_channels != 3
  - not get(whole_config, "vision_config")
  - head_dim not in (None, head_size)
  - get(rope_parameters, "rope_type", "axial") not in ("axial", "default")
  - len(tapped_layers) > 3
  - len(tapped_layers) > 1 and tapped_layers[0] >= tapped_layers[1]
  - len(tapped_layers) > 2 and tapped_layers[1] >= tapped_layers[2]

blocks:
  norm:
    requires: [module, from]
    flow:
      - if: =is_qwen2_5
        flow: [{rms_norm: $module, from: $from, as: normed}]
        else: [{layer_norm: $module, epsilon: 1e-6, needs_bias: true, from: $from, as: normed}]
  rotated:
    requires: [value]
    flow:
      - grid_rope: $value
        head_size: =head_size
        theta: =get(rope_parameters, "rope_theta", rope_theta)
        held_by: "{layer}attn"
        as: rotated_$value
  merger_mlp:
    requires: [module]
    options: {first: $module.linear_fc1, second: $module.linear_fc2}
    flow:
      - {affine: $first, outputs: =width * spatial_merge_size * spatial_merge_size, needs_bias: true}
      - {activation: gelu, held_by: $module}
      - {affine: $second, outputs: =feature_size, needs_bias: true, as: features}
  further_merger:
    requires: [number]
    options: {module: "{prefix}deepstack_merger_list.$number"}
    flow:
      - if: =len(tapped_layers) > $number and tapped_layers[$number] == layer
        flow:
          - {merge: =spatial_merge_size, from: residual}
          - {layer_norm: $module.norm, epsilon: 1e-6, needs_bias: true}
          - {use: merger_mlp, module: $module}
          - {feed: features, after_layer: $number}

flow:
  - {image: =side * patch_size, patch: =patch_size, frames: =temporal_patch_size, multiple: =spatial_merge_size, resize: area}
  - {affine: "{prefix}patch_embed.proj", outputs: =width, needs_bias: =not is_qwen2, as: residual}
  - if: =not is_qwen2
    flow:
      - {grid_positions: "{prefix}pos_embed", resample: bilinear, as: position}
      - {add: [residual, position], as: residual}
  - each_layer: "{prefix}blocks.{n}"
    count: =depth
    flow:
      - {use: norm, module: "{layer}norm1", from: residual}
      - {affine: "{layer}attn.qkv", outputs: =3 * width, needs_bias: true}
      - split: [q, k, v]
      - {use: rotated, value: q}
      - {use: rotated, value: k}
      - attention: [rotated_q, rotated_k, v]
        head_size: =head_size
        causal: false
        tile: =window_side if is_qwen2_5 and layer not in fullatt_block_indexes else None
        held_by: "{layer}attn"
      - {affine: "{layer}attn.proj", outputs: =width, needs_bias: true, as: branch}
      - {add: [residual, branch], as: residual_after_attention}
      - {use: norm, module: "{layer}norm2", from: residual_after_attention}
      - if: =is_qwen2_5
        flow: [{use: gated_mlp, needs_bias: true}]
        else:
          - {affine: ["{layer}mlp.linear_fc1", "{layer}mlp.fc1"], outputs: =mlp_size, needs_bias: true}
          - activation: =hidden_act
          - {affine: ["{layer}mlp.linear_fc2", "{layer}mlp.fc2"], outputs: =width, needs_bias: true, as: branch}
      - {add: [residual_after_attention, branch], as: residual}
      - {use: further_merger, number: 0}
      - {use: further_merger, number: 1}
      - {use: further_merger, number: 2}
  - if: =is_qwen2
    flow:
      - {use: norm, module: "{prefix}merger.ln_q", from: residual}
      - merge: =spatial_merge_size
      - {use: merger_mlp, module: "{prefix}merger", first: "{prefix}merger.mlp.0", second: "{prefix}merger.mlp.2"}
    else:
      - {use: norm, module: "{prefix}merger.norm", from: residual}
      - merge: =spatial_merge_size
      - {use: merger_mlp, module: "{prefix}merger"}
  - feed: features
