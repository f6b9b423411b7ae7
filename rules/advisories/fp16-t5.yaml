id: fp16-t5
summary: T5 models are reported to overflow fp16 in DenseReluDense.wo and the residual stream
explanation: |
  T5, mT5 and Flan-T5 were trained in bf16. transformers hides the overflow by keeping wo in fp32 and
  clamping the stream; most other runtimes do not.
when: {model_types: [t5, mt5], dtype: fp16}
measurable: true
effect: NaN outputs, or silently clamped ones.
remedy: Use bf16 or fp32. --probe measures this checkpoint.
sources: [https://github.com/huggingface/transformers/issues/5651]
