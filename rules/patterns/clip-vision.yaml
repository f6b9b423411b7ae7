id: clip-vision
summary: CLIP's vision tower, alone, in CLIP or in LLaVA
explanation: |
  LLaVA takes its features from a layer before the last, so the layers after that one are no sites. CLIP
  divides an embedding by its length, and transformers adds up the squares for that in the model's dtype.
part: the vision tower
section: vision_config
stock_code_only: true
exact: true
match: ["{prefix}embeddings.class_embedding", "{prefix}pre_layrnorm"]

families:
  clip: {}
  clip_vision_model: {is_alone: true}
  llava: {in_llava: true}
config_keys: []
defaults:
  {hidden_size: 768, intermediate_size: 3072, num_hidden_layers: 12, num_attention_heads: 12, num_channels: 3,
   image_size: 224, patch_size: 32, hidden_act: quick_gelu, layer_norm_eps: 1e-5}
settings:
  is_alone: false
  in_llava: false
  feature_layer: =get(whole_config, "vision_feature_layer", -2)
  feature_depth: =feature_layer + (num_hidden_layers + 1 if feature_layer < 0 else 0)
  drops_first_row: =get(whole_config, "vision_feature_select_strategy", "default") == "default"
  # CLIP's older configs have a second section, which overrides this one.
  older: =get(whole_config, "vision_config_dict")
unsupported_if:
  - num_channels != 3
  # transformers cannot run a model with these.
  - get(get(processor_config, "crop_size"), "height", image_size) != image_size
  - in_llava and (feature_depth < 0 or feature_depth > num_hidden_layers)
  - not is_alone and not get(whole_config, "vision_config")
  - in_llava and model_type not in [None, "clip_vision_model"]
  - older and get(older, "hidden_act", "quick_gelu") != hidden_act
  - older and get(older, "num_attention_heads", 12) != num_attention_heads

flow:
  - {image: =image_size, patch: =patch_size}
  - {affine: "{prefix}embeddings.patch_embedding", outputs: =hidden_size, as: patches}
  - {stored_row: "{prefix}embeddings.class_embedding", as: class_token}
  - {prepend: [class_token, patches], as: tokens}
  - {grid_positions: "{prefix}embeddings.position_embedding", side: =image_size // patch_size, as: positions}
  - {add: [tokens, positions], held_by: "{prefix}embeddings", as: embeddings}
  - {layer_norm: "{prefix}pre_layrnorm", epsilon: =layer_norm_eps, needs_bias: true, as: residual}
  - {use: clip_layers, feature_depth: =feature_depth}
  - {take: first, from: residual}
  - {layer_norm: "{prefix}post_layernorm", epsilon: =layer_norm_eps, needs_bias: true, as: pooled}
  - if: =in_llava
    flow:
      - {take: patches, from: features, when: =drops_first_row}
      - {use: llava_projector, has_biases: true}
    else:
      - if: =is_alone
        flow: [{feed: residual}, {feed: pooled}]
      - if_present: "{outer}classifier"
        flow:
          - {take: patches, from: residual}
          - take: mean
          - {affine: "{outer}classifier", needs_bias: true, final: true}
        else:
          - affine: "{outer}visual_projection"
            outputs: =get(whole_config, "projection_dim", 512)
            optional: =is_alone
            from: pooled
            final: true
            as: image_embedding
          - {squared_length: image_embedding, held_by: "{outer}visual_projection", when: =not is_alone}
