id: fused-scale-mismatch
summary: Fused NVFP4 projections have different global scales
evidence: stored
effect_of: [scale-unusable, scale-inverted, scale-convention]
explanation: |
  Engines load q, k and v, or gate and up, as one matrix with one global scale, and leave the block scales
  as they are. vLLM keeps the largest stored value, or the gate's in an expert, so the other members come
  out wrong by the ratio. FP8 siblings may differ, because engines requantize those.

  That includes BERT's query, key and value, which vLLM 0.35 fuses. llm-compressor 0.15 does not know them as a group, and
  gives each its own scale, so its NVFP4 exports of BERT have this fault unless it leaves them out.
thresholds:
  warning:
    value: 1.05
    reason: Half of NVFP4's own rounding error. For a group that they know, both quantizers write exactly equal scales.
  error:
    value: 2
    reason: A projection that is off by a factor of two no longer computes the same function.
how: "They are {values}."
effect: The engine keeps one of them, so {effects}.
fix: Quantize again with a tool version that shares the global scale within this group, or leave the group unquantized.
outcomes:
  large:
    severity: error
    message: &differ "{group} have {role} values {spread} apart"
  small:
    severity: warning
    message: *differ
  input:
    severity: warning
    message: *differ
    effect: The engine keeps the narrowest range for their shared input, which may clip.
  unfused:
    severity: note
    message: *differ
    effect: This engine keeps them apart, so each has its own scale. An engine that fuses them, such as vLLM, would not.
