id: scale-unusable
summary: A scale is NaN, Inf, zero, negative or denormal
evidence: stored
explanation: |
  Every value of every scale is read. What a bad one does depends on its use. Input, KV-cache and global
  scales are inverted, so zero and denormal are as bad as NaN. Block scales only multiply: a zero matters
  when its codes are not zero. A scale that this config, GPU or cache never uses is a note.

  Integer layouts may have negative scales by design, so only a stray one counts there.
  MLX's affine scales may have any sign, and its biases may be any finite number.
thresholds:
  tiny:
    value: 1e-20
    reason: Block scales near 1e-23 have given NaN in FP8 kernels, where two scales multiply in float32.
  wiped-share:
    value: 0.01
    reason: A few zero scales can be dead groups whose range underflowed; more than that erases weights.
  stray-share:
    value: 0.05
    reason: Quantizers that use the sign of a scale flip about half of them.
how: "{tensor}{index} is {value}. Its implied amax, the largest value that it can stand for, is {amax}."
fix: Check the unquantized weights of this module, and quantize it again.
outcomes:
  weight:
    severity: error
    message: &unusable "{short} {role} is {kind}{extent}"
    effect: Expect garbage from the first token. The weights under that scale are wrong or NaN.
  global:
    severity: error
    message: *unusable
    effect: The whole matrix becomes zero, Inf or NaN.
  input:
    severity: error
    message: *unusable
    effect: Expect zeros or NaN whenever this module runs. In a mixture, one expert's scale can spoil the layer.
    fix: Calibrate again with data that reaches this module.
  kv:
    severity: error
    message: *unusable
    effect: Expect NaN in attention with an FP8 cache, or an engine that refuses to load.
    fix: |
      Calibrate the KV cache again.
      Or serve with --kv-cache-dtype bfloat16 (float16 for a model in fp16).
  wipes:
    severity: error
    message: *unusable
    effect: The weights under a zero scale are erased, although their codes are not zero.
  wipes-few:
    severity: warning
    message: *unusable
    effect: The weights under a zero scale are erased, although their codes are not zero.
  stray-sign:
    severity: warning
    message: *unusable
    effect: The weights under that scale change sign.
  tiny:
    severity: warning
    message: *unusable
    effect: Values under this scale all but vanish, and a kernel that inverts or multiplies it can give NaN.
    fix: Quantize again with a lower limit on the largest value (amax), such as 1e-12.
  unused:
    severity: note
    message: "{short} {role} is {kind}{extent}, but it is not used"
    fix: Calibrate again before you serve it with quantized activations or an FP8 cache. Until then it does no harm.
