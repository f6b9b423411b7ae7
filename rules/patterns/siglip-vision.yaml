id: siglip-vision
summary: SigLIP's vision tower, alone or in SigLIP, Gemma 3, LLaVA, Idefics3 or SmolVLM
explanation: |
  Each of these models has its own projector, which this pattern describes too. The tower takes images of one
  size only, so the short run may give it a smaller one, and then confirms what it finds on a whole one.
part: the vision tower
section: vision_config
stock_code_only: true
exact: true
match: ["{prefix}embeddings.patch_embedding"]
unless: ["{prefix}embeddings.class_embedding", "{prefix}pre_layrnorm"]

families:
  siglip: {}
  siglip_vision_model: {is_alone: true}
  gemma3:
    projector: pooling
    pooled_side: =side // int(sqrt(get(whole_config, "mm_tokens_per_image", 256)))
  llava: {projector: mlp}
  idefics3: &idefics3
    hidden_size: 1152
    num_attention_heads: 16
    patch_size: 32
    projector: merging
    pooled_side: =get(whole_config, "scale_factor", 2)
  smolvlm: *idefics3
config_keys: []
defaults:
  {hidden_size: 768, intermediate_size: 3072, num_hidden_layers: 12, num_attention_heads: 12, num_channels: 3,
   image_size: 224, patch_size: 16, hidden_act: gelu_pytorch_tanh, layer_norm_eps: 1e-6, vision_use_head: true}
settings:
  is_alone: false
  projector: null
  side: =image_size // patch_size
  # The projector makes one feature of each square of so many patches a side.
  pooled_side: 1
  feature_layer: =get(whole_config, "vision_feature_layer", -2)
  feature_depth: =feature_layer + (num_hidden_layers + 1 if feature_layer < 0 else 0)
  drops_first_row: =get(whole_config, "vision_feature_select_strategy", "default") == "default"
unsupported_if:
  - num_channels != 3
  - not is_alone and not get(whole_config, "vision_config")
  - projector == "mlp" and (model_type != "siglip_vision_model" or drops_first_row)
  - side % pooled_side
  # transformers cannot run a model with these.
  - get(get(processor_config, "size"), "height", image_size) // patch_size != side
  - projector == "mlp" and (feature_depth < 0 or feature_depth > num_hidden_layers)

flow:
  - image: =image_size
    patch: =patch_size
    multiple: =pooled_side
    resize: ="tiles" if projector == "merging" else "fixed"
  - {affine: "{prefix}embeddings.patch_embedding", outputs: =hidden_size, needs_bias: true, as: patches}
  - {grid_positions: "{prefix}embeddings.position_embedding", side: =side, as: positions}
  - {add: [patches, positions], held_by: "{prefix}embeddings", as: residual}
  - {use: clip_layers, feature_depth: =feature_depth}
  - {layer_norm: "{prefix}post_layernorm", epsilon: =layer_norm_eps, needs_bias: true, from: residual, as: last_hidden_state}
  - if: =vision_use_head and projector != "merging"
    flow:
      # One matrix gives the query of a learnt probe, and the keys and values of the patches.
      - {stored_row: "{prefix}head.probe", as: probe}
      - prepend: [probe, last_hidden_state]
      - affine: "{prefix}head.attention.in_proj_weight"
        bias: "{prefix}head.attention.in_proj_bias"
        needs_bias: true
        outputs: =3 * hidden_size
      - split: [q, k, v]
      - {take: first, from: q, as: q}
      - {take: patches, from: k, as: k}
      - {take: patches, from: v, as: v}
      - {attention: [q, k, v], head_size: =hidden_size // num_attention_heads, causal: false, held_by: "{prefix}head"}
      - {affine: "{prefix}head.attention.out_proj", outputs: =hidden_size, needs_bias: true, as: attended}
      - {layer_norm: "{prefix}head.layernorm", epsilon: =layer_norm_eps, needs_bias: true}
      - {affine: "{prefix}head.mlp.fc1", outputs: =intermediate_size, needs_bias: true}
      - {activation: =hidden_act, held_by: "{prefix}head.mlp"}
      - {affine: "{prefix}head.mlp.fc2", outputs: =hidden_size, needs_bias: true, as: branch}
      - {add: [attended, branch], held_by: "{prefix}head", as: pooled}
      - feed: pooled
        when: =not projector and "Classification" not in str(get(whole_config, "architectures"))
  - if: =not projector
    flow:
      - feed: last_hidden_state
      - if_present: "{outer}classifier"
        flow: [{take: mean}, {affine: "{outer}classifier", needs_bias: true, final: true}]
  - if: =projector == "pooling"
    flow:
      - {pool: =pooled_side, from: last_hidden_state}
      - {rms_norm: "{outer}multi_modal_projector.mm_soft_emb_norm", gain_offset: 1, epsilon: =layer_norm_eps}
      - {affine: "{outer}multi_modal_projector.mm_input_projection_weight", transposed: true, as: image_features}
      - feed: image_features
  - if: =projector == "merging"
    flow:
      - {merge: =pooled_side, from: last_hidden_state}
      - {affine: "{outer}connector.modality_projection.proj", as: image_features}
      - feed: image_features
  - if: =projector == "mlp"
    flow:
      - value: features
      - {use: llava_projector, has_biases: true}
