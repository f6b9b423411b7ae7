summary: The attention of ViT and DINOv2, from the value normed to the value branch
flow:
  - {affine: "{layer}attention.attention.query", outputs: =hidden_size, needs_bias: =qkv_bias, from: normed, as: q}
  - {affine: "{layer}attention.attention.key", outputs: =hidden_size, needs_bias: =qkv_bias, from: normed, as: k}
  - {affine: "{layer}attention.attention.value", outputs: =hidden_size, needs_bias: =qkv_bias, from: normed, as: v}
  - {attention: [q, k, v], head_size: =hidden_size // num_attention_heads, causal: false}
  - {affine: "{layer}attention.output.dense", outputs: =hidden_size, as: branch}
