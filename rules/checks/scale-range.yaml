id: scale-range
summary: A scale does not fit the dtype that it is held in
evidence: stored
effect_of: [scale-inverted]
explanation: |
  Integer layouts and bf16 scales are loaded in the model's dtype. A bf16 scale can be far outside what
  fp16 holds. Float32 scales of the FP8 and FP4 layouts are not checked here. They stay float32 on a GPU that has the
  format. On others, the Marlin kernel takes FP8 scales in the model's dtype, and in SGLang NVFP4's global scale too.
how: "{tensor}{index} is {value}. Its implied amax, the largest value that it can stand for, is {amax}."
fix: |
  Serve it in {wider}.
  Or quantize again, from the model loaded in {target}.
outcomes:
  overflow:
    severity: error
    message: "{short} {role} exceeds {limit} under {target}{extent}"
    effect: Expect Inf and NaN in the weights as soon as the model loads.
  underflow:
    severity: warning
    message: "{short} {role} becomes zero under {target}{extent}"
    effect: The values under that scale become zero.
