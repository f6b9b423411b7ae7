id: quantization-scale
summary: A matrix is too small for its scale to be a normal float32
evidence: stored
effect_of: [absurd-value]
explanation: |
  The tensor's scale is its largest value over the format's. Quantizers divide by that scale, and the
  reciprocal of a denormal number is Inf or close to it.
outcomes:
  denormal:
    severity: error
    message: "{short} would get a denormal scale under {target} ({value})"
    how: The largest value in {tensor} is {amax}.
    effect: Expect Inf or NaN in the quantized checkpoint.
    fix: Leave {module} unquantized, by adding it to the quantizer's ignore list.
