id: fp16-gpt-oss
summary: gpt-oss is reported to overflow fp16 in its experts' down_proj and the residual stream
explanation: The 20B model was measured at 145,408.
when: {model_types: [gpt_oss], dtype: fp16}
measurable: true
effect: Expect NaN logits.
remedy: |
  Serve it in {wider}.
  Or add --deep, which measures this checkpoint.
sources: [https://arxiv.org/abs/2605.15572]
