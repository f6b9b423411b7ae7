id: cast-overflow
summary: A stored or dequantized value is past the target's range
evidence: stored
effect_of: [scale-unusable, scale-inverted, scale-convention, scale-range]
explanation: |
  The cast rounds to nearest, so the edge is a little above the largest finite value: fp16 turns 65520
  into Inf and 65519 into 65504, and E4M3 turns anything above 464 into NaN. Integer tensors and float32
  global scales are not cast.
how: "It has {values} past the limit. The worst is {tensor}{index}."
effect: Expect NaN or wrong output. The weight becomes Inf as soon as the model loads.
outcomes:
  plain:
    severity: error
    message: &exceeds "{short}{ch} exceeds {limit} under {target} ({value}, {times} the limit)"
    fix: "Serve it in {wider}."
  dequantized:
    severity: error
    message: *exceeds
    how: "It has {values} past the limit once dequantized. The worst is {tensor}{index}."
    fix: |
      Serve it in {wider}.
      If the original weight was not this large, its scale is wrong: quantize it again.
  unscaled:
    severity: error
    message: *exceeds
    effect: A plain cast gives NaN; a saturating one silently clips the value.
    fix: |
      Quantize with a scale, and check that with --target fp8.
      Or leave {module} out of the cast.
  absurd:
    severity: error
    message: *exceeds
    fix: Download or export the checkpoint again. No trained weight is this large, so a wider dtype will not help.
  vast:
    severity: error
    message: *exceeds
    fix: Export the checkpoint again. No 16-bit dtype holds this value, which is most likely corrupt.
