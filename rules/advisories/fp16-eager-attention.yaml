id: fp16-eager-attention
summary: Qwen2, Phi-2 and Pythia are reported to overflow fp16 in attention scores, with eager attention
explanation: Fused attention kernels hold the scores in fp32, so only the eager implementation is affected.
when:
  model_types: [qwen2, phi, gpt_neox]
  dtype: fp16
  eager_attention: true
measurable: true
effect: Expect NaN after the softmax.
remedy: |
  Use SDPA or FlashAttention.
  Or serve it in {wider}.
  Or add --deep, which measures this checkpoint.
sources:
  - https://github.com/huggingface/transformers/issues/33317
  - https://github.com/huggingface/transformers/issues/28163
  - https://github.com/huggingface/transformers/issues/30199
