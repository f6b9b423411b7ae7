id: nvfp4-sglang-linear-attention
summary: SGLang 0.5.10 is reported to drop the unquantized linear_attn weights of Qwen3.5 in compressed-tensors NVFP4
explanation: |
  The checkpoint leaves its linear attention layers unquantized and lists them as ignored. SGLang 0.5.10 fuses
  their projections under new names, treats those as quantized, and skips the stored weights.
# srt/models/qwen3_5.py: 0.5.9 does not fuse them, and 0.5.11 maps the fused names to the stored ones on every GPU.
when:
  model_types: [qwen3_5, qwen3_5_text, qwen3_5_moe, qwen3_5_moe_text]
  scheme: nvfp4
  method: compressed-tensors
  tensors: [linear_attn.in_proj_qkv.weight]
  engines: {sglang: ">=0.5.10,<0.5.11"}
effect: Expect garbage output, and then a CUDA assertion when a token is sampled.
remedy: Upgrade to SGLang 0.5.11 or later.
sources: [https://github.com/sgl-project/sglang/issues/22287]
