id: fp16-gemma3
summary: Gemma 3 is reported to overflow fp16 in its residual stream
explanation: Large gains in the norms after each branch take the stream to 245,760 in 4B and 696,320 in 27B.
when: {model_types: [gemma3, gemma3_text], dtype: fp16}
measurable: true
effect: Expect NaN logits and empty output.
remedy: |
  Serve it in {wider}.
  Or add --deep, which measures this checkpoint.
sources: [https://github.com/huggingface/transformers/pull/37226, https://arxiv.org/abs/2605.15572]
