id: marlin-scale-underflow
summary: The Marlin kernel sets small NVFP4 block scales to zero
evidence: stored
effect_of: [scale-unusable, scale-inverted, scale-convention]
explanation: |
  Marlin runs NVFP4 on most GPUs that have no FP4 in hardware, and weights-only NVFP4 on some that have. It
  repacks each block scale into a form that loses those below 2^-6. vLLM 0.20 and later lose them in fp16, and
  in bf16 first lift a layer's scales as far as they go. SGLang, and vLLM before 0.19, lose them in bf16.

  A usual export has few such scales, on blocks that hardly matter. One whose global scale is 1 can have no others.
  The loss is the share of the matrix's size that lies under these scales.
thresholds:
  loss:
    value: 0.1
    reason: Rounding to NVFP4 changes a matrix by about a tenth, so a smaller loss is not the larger error.
how: >-
  In {dtype} it loses {count} of its {scales} block scales, which carry {loss} of the matrix's size. The kernel's
  behaviour is from the engine's source code.
effect: Expect garbled output. Those blocks of weights become zero, with no error.
fix: Export again with a global scale that follows from the largest weight, as llm-compressor and ModelOpt do.
outcomes:
  zeroed:
    severity: error
    message: &lost "{short} has block scales below 2^-6, which {engine} sets to zero on the {gpu}"
  zeroed-by-some:
    severity: warning
    message: *lost
  zeroed-on-some:
    severity: note
    message: "{short} has block scales below 2^-6, which {engine} sets to zero on GPUs where it runs Marlin"
    effect: Those blocks of weights become zero there. Give --gpu and --engine to see if it concerns you.
