id: fp16-t5
summary: T5 models are reported to overflow fp16 in DenseReluDense.wo and the residual stream
explanation: |
  T5, mT5 and Flan-T5 were trained in bf16. transformers avoids the overflow by keeping wo, and with it the
  residual stream, in fp32. Most other runtimes do not.
when: {model_types: [t5, mt5], dtype: fp16, except_engines: [transformers]}
measurable: true
effect: Expect NaN outputs, or silently clamped ones.
remedy: |
  Serve it in {wider}.
  Or add --deep, which measures this checkpoint.
sources: [https://github.com/huggingface/transformers/issues/5651]
