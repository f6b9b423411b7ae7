id: gemma4-patch-embedder
summary: The Gemma 4 Unified patch embedder, run on real pixels
explanation: |
  Gemma 4 Unified has no vision tower. Each patch of 48 x 48 x 3 pixels goes through a LayerNorm and
  one linear layer with a fan-in of 6912. Its weights fit fp16 with room to spare, but their sum over a
  solid colour does not. The LayerNorm that follows turns one Inf into a row of NaN.

  The flow starts at pixels, so it is run on ordinary images, and on one built for each channel.
sources: [https://github.com/vllm-project/vllm/issues/48231]
flow:
  - input: pixels
  - layer_norm: "{prefix}patch_ln1"
  - affine: "{prefix}patch_dense"
  - {layer_norm: "{prefix}patch_ln2", optional: true, as: patches}
  - if_present: "{prefix}pos_embedding"
    flow:
      - {embedding: "{prefix}pos_embedding", as: position}
      - {add: [patches, position, position], as: placed}  # one vector for the row, one for the column
  - {layer_norm: "{prefix}pos_norm", optional: true}
  - if_present: &projection
      - "{prefix}multimodal_embedder.embedding_projection"
      - "{outer}embed_vision.embedding_projection"
    flow:
      - {rms_norm: null, as: projection_input}
      - affine: *projection
