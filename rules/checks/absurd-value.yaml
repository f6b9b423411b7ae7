id: absurd-value
summary: A weight is finite, but far larger than training leaves any
evidence: stored
effect_of: [cast-overflow, non-finite-value, scale-unusable, scale-inverted, scale-convention, scale-range]
explanation: |
  bf16 and fp32 hold values up to 3e38, so damaged bytes and uninitialised memory are usually finite numbers,
  and a test for NaN misses them. Masks and clamp limits are huge on purpose and are not reported. A variance
  is compared with the square of the limit.
thresholds:
  magnitude:
    value: 1.0e+9
    reason: >-
      In 38 real models the largest values are 792 in a matrix (T5's embedding), 99 in a vector and 5,740 in a
      variance. Gemma's gains and std_bias reach thousands and more, so the limit is a million times T5's value.
how: "It has {values} above {limit}. The largest is {tensor}{index}."
effect: Expect meaningless output or NaN. The model loads without an error, and this value swamps all others.
outcomes:
  plain:
    severity: error
    message: "{short}{ch} holds {value}, far more than any trained weight"
    fix: |
      Compare the file's SHA-256 with the original's, and download it again if they differ. No dtype repairs this.
      Or use an earlier checkpoint, in case the training diverged or the tensor was never initialised.
  quantized:
    severity: error
    message: "{short}{ch} dequantizes to {value}, far more than any trained weight"
    fix: Check the unquantized model, then quantize it again. Either this scale or the original weight is damaged.
