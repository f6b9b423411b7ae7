id: fp16-gemma3n
summary: Gemma 3n is reported to overflow fp16 in its vision convolutions
explanation: Some convolution weights reach 98, and their sums pass the limit.
when: {model_types: [gemma3n, gemma3n_vision], dtype: fp16}
measurable: true
effect: Expect NaN for prompts with an image.
remedy: |
  Serve it in {wider}.
  Or keep the vision tower in fp32, if your runtime can.
sources: [https://unsloth.ai/blog/gemma-3n]
