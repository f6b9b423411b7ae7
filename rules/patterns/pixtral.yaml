id: pixtral
summary: Pixtral's vision tower, in Mistral 3 or LLaVA
explanation: |
  It takes images of any size. Mistral 3 merges neighbouring patches before its projector.
part: the vision tower
section: vision_config
stock_code_only: true
exact: true
match: ["{prefix}patch_conv"]

families:
  mistral3:
    merged_side: =get(whole_config, "spatial_merge_size", 2)
    feature_layer: =get(whole_config, "vision_feature_layer", -1)
  llava: {in_llava: true}
config_keys: [rope_parameters]
defaults:
  {hidden_size: 1024, intermediate_size: 4096, num_hidden_layers: 24, num_attention_heads: 16, num_channels: 3,
   image_size: 1024, patch_size: 16, hidden_act: gelu, rope_theta: 10000}
settings:
  in_llava: false
  merged_side: 1
  head_size: =hidden_size // num_attention_heads
  text: =get(whole_config, "text_config")
  feature_layer: =get(whole_config, "vision_feature_layer", -2)
  feature_depth: =feature_layer + (num_hidden_layers + 1 if feature_layer < 0 else 0)
  drops_first_row: =get(whole_config, "vision_feature_select_strategy", "default") == "default"
unsupported_if:
  - num_channels != 3
  - not get(whole_config, "vision_config")
  - in_llava and drops_first_row
  - feature_depth < 1 or feature_depth > num_hidden_layers

blocks:
  rotated:
    requires: [value]
    flow:
      - grid_rope: $value
        head_size: =head_size
        theta: =get(rope_parameters, "rope_theta", rope_theta)
        layout: alternating
        held_by: "{layer}attention"
        as: rotated_$value

flow:
  - {image: =image_size, patch: =patch_size, multiple: =merged_side, resize: longest_edge}
  - {affine: "{prefix}patch_conv", outputs: =hidden_size}
  - {rms_norm: "{prefix}ln_pre", epsilon: 1e-5, as: residual}
  - each_layer: "{prefix}transformer.layers.{n}"
    count: =num_hidden_layers
    flow:
      - {rms_norm: "{layer}attention_norm", epsilon: 1e-5, from: residual, as: normed}
      - {use: qkv, module: "{layer}attention", query_size: =hidden_size, key_size: =hidden_size}
      - {use: rotated, value: q}
      - {use: rotated, value: k}
      - {attention: [rotated_q, rotated_k, v], head_size: =head_size, causal: false}
      - {affine: "{layer}attention.o_proj", outputs: =hidden_size, as: branch}
      - {add: [residual, branch], as: residual_after_attention}
      - {rms_norm: "{layer}ffn_norm", epsilon: 1e-5, as: normed}
      - {use: gated_mlp, module: "{layer}feed_forward"}
      - {add: [residual_after_attention, branch], as: residual}
      - if: =feature_depth == layer + 1
        flow: [{value: residual, as: features}]
  - value: features
  - if: =not in_llava
    flow:
      - rms_norm: "{outer}multi_modal_projector.norm"
        epsilon: =get(text, "rms_norm_eps", 1e-5 if get(text, "model_type") == "ministral3" else 1e-6)
      - {merge: =merged_side, by_channel: true}
      - {affine: "{outer}multi_modal_projector.patch_merger.merging_layer", outputs: =hidden_size}
  - {use: llava_projector, has_biases: =in_llava}
