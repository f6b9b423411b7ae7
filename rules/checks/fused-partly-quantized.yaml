id: fused-partly-quantized
summary: Fused projections are not all quantized the same way
evidence: stored
explanation: |
  vLLM and SGLang load q, k and v, or gate and up, as one matrix, which can have only one layout.
how: "{layouts}."
fix: Quantize all of these projections in the same way, or none of them.
outcomes:
  mixed:
    severity: error
    message: &mixed "{short} is not quantized like the siblings that it is fused with"
    effect: The engine refuses to load the checkpoint.
  unfused:
    severity: note
    message: *mixed
    effect: This engine keeps them apart. An engine that fuses them, such as vLLM, would refuse to load the checkpoint.
