id: non-finite-value
summary: A weight holds NaN or Inf
evidence: stored
effect_of: [scale-unusable]
explanation: |
  One NaN or Inf in a weight reaches every output that depends on it, and the next norm spreads it over
  the whole row. It usually comes from a training run or a merge that overflowed. Attention masks and
  clamp limits are infinite on purpose, so only NaN counts there.
how: "{tensor}{index} is {value}."
effect: Expect NaN, which shows as one token repeated without end, or as a black image.
outcomes:
  plain:
    severity: error
    message: "{short}{ch} holds {kinds}"
    fix: |
      Export again from a sound checkpoint. No dtype repairs this.
      If it was merged, merge it again in fp32.
  quantized:
    severity: error
    message: "{short}{ch} dequantizes to {kinds}"
    how: "{tensor}{index} dequantizes to {value}."
    fix: Check the unquantized checkpoint, then quantize again with a cast that saturates.
  skipped:
    severity: error
    message: "{short} {role} is {kind}{extent}"
    how: "{tensor}{index} is {value}. The module cannot be decoded, but its float tensors were read."
    fix: Check the unquantized checkpoint, then quantize it again.
