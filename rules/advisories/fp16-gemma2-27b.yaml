id: fp16-gemma2-27b
summary: Gemma 2 27B is reported to overflow fp16 in its residual stream
explanation: Its residual stream was measured at 157,696. Gemma 2 9B peaks at 1,664 and is not affected.
when: {model_types: [gemma2], config: {hidden_size: [4608]}, dtype: fp16}
measurable: true
effect: Expect NaN logits and empty output.
remedy: |
  Serve it in {wider}.
  Or add --deep, which measures this checkpoint.
sources: [https://arxiv.org/abs/2605.15572]
