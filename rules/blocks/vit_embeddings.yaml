summary: From the patches of an image to the value residual, with a class token and positions, as in ViT and DINOv2
requires: [side, resample]
flow:
  - {affine: "{prefix}embeddings.patch_embeddings.projection", outputs: =hidden_size, needs_bias: true, as: patches}
  - if_present: "{prefix}embeddings.mask_token"
    flow:
      - {stored_row: "{prefix}embeddings.mask_token", as: mask}
      - {either: [patches, mask], as: patches}
  - {stored_row: "{prefix}embeddings.cls_token", as: class_token}
  - {prepend: [class_token, patches], as: tokens}
  - {grid_positions: "{prefix}embeddings.position_embeddings", side: $side, resample: $resample, as: positions}
  - {add: [tokens, positions], held_by: "{prefix}embeddings", as: residual}
