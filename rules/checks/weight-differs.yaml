id: weight-differs
summary: A weight is further from the reference's than quantizing explains
evidence: stored
needs_reference: true
effect_of:
  [absurd-value, all-zeros, zero-run, zero-rows, scale-unusable, scale-inverted, scale-convention, zero-point-mismatch,
   broken-packing]
explanation: |
  With --reference, each weight is decoded and compared with the same weight of the model that it was made from. The
  error is the length of the difference over the length of the weight. A scheme gives nearly the same error in every
  module, so one wrong module stands out.

  AWQ, SmoothQuant and a rescaled residual stream move factors between neighbouring modules on purpose. So a factor
  is fitted to each row and each column, and those that cancel along the model's flow are not counted as error.

  A difference is an error if its cause is recognised, or if nothing of the reference's matrix is left.
  Otherwise it is a warning.
thresholds:
  unquantized:
    value: 0.008
    reason: Rounding to bf16 changes a value by at most 0.004, and a smoothed weight is rounded twice.
  int8:
    value: 0.1
    reason: INT8 gives 0.007 on random weights, and up to 0.03 on SmolLM2 after SmoothQuant.
  fp8:
    value: 0.06
    reason: E4M3 gives 0.026 to 0.027.
  fp8-e5m2:
    value: 0.12
    reason: E5M2 has one bit less of mantissa than E4M3, and so twice its error.
  four-bits:
    value: 0.35
    reason: NVFP4, MXFP4, NF4 and INT4 give 0.09 to 0.14. GPTQ adds error on purpose, up to 0.31 on SmolLM2.
  fewer-bits:
    value: 0.7
    reason: Each bit less doubles the error of four bits.
  times-median:
    value: 3
    reason: A weight may also have this many times the model's median error, if that median is within the limit.
  times-even-median:
    value: 2
    reason: Where rounding to a float format gives nearly every module the same error, the worst has 1.02 times the median.
  row:
    value: 0.25
    reason: In such a model, one row may have this error, or 5 times the median. Honest FP8 rows have up to 0.04.
  factor:
    value: 1.2
    reason: The best-fitting factor of an honest export is 0.94 to 1.0. In a finer scheme, its error limit applies instead.
how: It differs from the reference's by {error}, where up to {allowed} is expected.
effect: The model loads and runs, and its answers are worse than the reference's.
fix: Export it again. If that gives the same result, the exporter has a bug.
outcomes:
  factor:
    severity: error
    message: "{name} is {factor} times what it is in the reference"
    how: No neighbouring module makes up for the factor. It differs from the reference's by {error}.
    fix: Look for a wrong scale in this module, or in the one that feeds it, and export it again.
  nibbles:
    severity: error
    message: "{name} has its 4-bit codes packed in the wrong order"
    how: It differs from the reference's by {error}, and matches once neighbouring codes change places.
    fix: Pack the codes in the order that the layout uses, and export it again.
  transposed:
    severity: error
    message: "{name} is transposed"
    how: It differs from the reference's by {error}, and matches the transpose.
    fix: Add or remove the transpose in the conversion, and export it again.
  zero-points:
    severity: error
    message: "{name} has zero points that are off by one"
    how: Each group of its values is one quantization step away from the reference's, which is an error of {error}.
    fix: >-
      Export it in the format that the config names. GPTQ's first format stores each zero point less 1, and other
      formats do not.
  copy:
    severity: error
    message: "{name} holds the weights of another module"
    how: It differs from the reference's by {error}, and matches the reference's {others}.
    fix: Correct the order or the names of the tensors in the conversion, and export it again.
  left-behind:
    severity: error
    message: "{name} lacks the factors that were folded into the layers beside it"
    how: It was not rescaled, but {others} got a factor for each channel, which leaves an error of {error}.
    fix: Save this tensor from the smoothed model, and not from the original. AWQ and SmoothQuant change both sides.
  column-factors:
    severity: error
    message: "{name} has factors on its inputs that nothing cancels"
    how: Its columns are not scaled by the inverse of the factors on the outputs of {others}.
    fix: >-
      Correct the recipe's mappings, and export again. Smoothing must change a module and all the layers that read it
      together.
  row-factors:
    severity: error
    message: "{name} has factors on its outputs that nothing cancels"
    how: Its rows were rescaled, but the columns of {others} were not.
    fix: Look for wrong scales in this module, or for a smoothed layer that was saved without its neighbour.
  erased:
    severity: error
    message: "{name} has output channels that are zero, where the reference's are not"
    how: They are zero or next to it, which alone is an error of {error}.
    fix: |
      Look for scales of zero, or for a part of the file that was never written, and export it again.
      If the channels were pruned on purpose, use the pruned model as the reference.
  tied-head:
    severity: error
    message: "{name} does not make up for the rescaled embedding, which is also the head"
    how: The residual stream was rescaled, so every logit is {factor} times what it is in the reference.
    fix: |
      Divide this norm by the factor of the embedding.
      Or store the original head, and untie it.
  unrelated:
    severity: error
    message: "{name} holds values that are unrelated to the reference's"
    how: It differs from the reference's by {error}, while the same projection matches in other layers or experts.
  rows:
    severity: warning
    message: "{name} has rows that differ from the reference's by far more than its quantization explains"
    how: The matrix as a whole is within its limit, and its worst row differs by {error}.
  changed:
    severity: warning
    message: "{name} is not quantized, and yet it differs from the reference's"
    how: It differs by {error}. A change of dtype would explain {allowed}, and no neighbouring module makes up for it.
    fix: &by-design |
      Export it again. First check that the reference is the model that was quantized, with any adapter merged in.
      If the module was trained or edited on purpose, ignore this rule for it.
  unpaired-factors:
    severity: warning
    message: "{name} has a factor for each channel, and no module was found that cancels them"
    fix: *by-design
  unexplained:
    severity: warning
    message: "{name} differs from the reference's by far more than its quantization explains"
    fix: *by-design
  # In place of `unexplained` or `changed`, where the outputs differ from the reference's too.
  unexplained-harmful:
    severity: error
    message: "{name} differs from the reference's for no reason that was found, and the outputs differ too"
    fix: *by-design
