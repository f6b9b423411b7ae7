summary: DeepSeek-V3's draft layer, which follows the last layer. `layer` is the step that gives its decoder layer
requires: [layer]
flow:
  - each_layer: "{prefix}layers.{n}"
    only: =num_hidden_layers
    flow:
      - if_present: ["{layer}eh_proj", "{layer}enorm", "{layer}hnorm"]
        flow:
          # Not every release stores copies of the embedding and the head.
          - use: draft_input
            embedding: ["{layer}embed_tokens", "{prefix}embed_tokens"]
            embedding_norm: "{layer}enorm"
            hidden_norm: "{layer}hnorm"
            projection: "{layer}eh_proj"
            held_by: null
          - $layer
          - {rms_norm: "{layer}shared_head.norm", epsilon: =rms_norm_eps, from: residual}
          - affine: ["{layer}shared_head.head", "{outer}lm_head"]
            tied_to: "{prefix}embed_tokens"
            predicts: next_token
            final: true
