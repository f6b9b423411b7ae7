summary: The layers of CLIP and SigLIP, on the value residual. It is also named features after so many of them
options: {causal: false, feature_depth: 0}
flow:
  - if: =$feature_depth == 0
    flow: [{value: residual, as: features}]
  - each_layer: "{prefix}encoder.layers.{n}"
    count: =num_hidden_layers
    flow:
      - {layer_norm: "{layer}layer_norm1", epsilon: =layer_norm_eps, needs_bias: true, from: residual, as: normed}
      - {use: qkv, query_size: =hidden_size, key_size: =hidden_size, needs_bias: true}
      - {attention: [q, k, v], head_size: =hidden_size // num_attention_heads, causal: $causal}
      - {affine: "{layer}self_attn.out_proj", outputs: =hidden_size, needs_bias: true, as: branch}
      - {add: [residual, branch], as: residual_after_attention}
      - {layer_norm: "{layer}layer_norm2", epsilon: =layer_norm_eps, needs_bias: true}
      - {affine: "{layer}mlp.fc1", outputs: =intermediate_size, needs_bias: true}
      - activation: =hidden_act
      - {affine: "{layer}mlp.fc2", outputs: =hidden_size, needs_bias: true, as: branch}
      - {add: [residual_after_attention, branch], as: residual}
      - if: =$feature_depth == layer + 1
        flow: [{value: residual, as: features}]
