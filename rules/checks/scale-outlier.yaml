id: scale-outlier
summary: A scale is orders of magnitude away from the rest of the model's
evidence: implied
effect_of: [scale-unusable, scale-inverted, scale-convention, fused-scale-mismatch]
explanation: |
  A scale that was never filled in, or was converted twice, can still be a usable number. It shows when the
  largest value that it is meant for (its amax) is compared with the median over the model. A smaller mistake than these thresholds
  cannot be told from the file. An input scale that the run or the probe reached is left to the rule calibration-error.
thresholds:
  weight-ratio:
    value: 300
    reason: SmolLM2's matrices are within 4x of their median; this leaves room for models with outlier weights.
  input-ratio:
    value: 10000
    reason: SmolLM2's smallest input amax is a tenth of its median, and first layers elsewhere are smaller still.
how: "{tensor} is {value}, so it is meant for values up to {amax}. The median in this model is {typical}."
outcomes:
  weight:
    severity: warning
    message: &far "{short} {role} is {times} {side} the median of such scales in this model"
    effect: If the scale is wrong, so is every weight of this module, by that factor.
    fix: "Quantize it again, unless the largest value of the unquantized weight really is near {amax}."
  input:
    severity: warning
    message: *far
    effect: Its activations are clipped to almost nothing.
    fix: Calibrate again with data that reaches this module.
