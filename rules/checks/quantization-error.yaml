id: quantization-error
summary: An outlier costs a matrix its precision in the target format
evidence: stored
effect_of: [absurd-value]
explanation: |
  The matrix is quantized with the format's own scaling and compared with the original, row by row. The
  largest value sets the scale, so one vast outlier pushes all the others towards zero.
thresholds:
  median-row-error:
    value: 0.3
    reason: Healthy matrices are near 0.027 in FP8 and 0.095 in NVFP4, and rounding alone stays under this.
outcomes:
  outlier:
    severity: warning
    message: "{short} loses its precision under {target}: quantizing changes the median row by {error}"
    how: "Its largest value is {amax}, in ch{channel} of {tensor}. Quantizing turns {count} of {rows} into zeros."
    effect: The layer's output is mostly noise or zeros, and no NaN or error reveals it.
    fix: Leave {module} unquantized, by adding it to the quantizer's ignore list.
