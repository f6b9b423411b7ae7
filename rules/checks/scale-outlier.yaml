id: scale-outlier
summary: A scale is orders of magnitude away from the rest of the model's
evidence: implied
explanation: |
  A scale that was never filled in, or was converted twice, can still be a usable number. It shows when the
  amax that it implies is compared with the median over the model. A smaller mistake than these thresholds
  cannot be told from the file.
thresholds:
  weight-ratio:
    value: 300
    reason: SmolLM2's matrices are within 4x of their median; this leaves room for models with outlier weights.
  input-ratio:
    value: 10000
    reason: SmolLM2's smallest input amax is a tenth of its median, and first layers elsewhere are smaller still.
how: "{tensor} is {value}, which implies an amax of {amax}. The model's median is {typical}."
outcomes:
  weight:
    severity: warning
    message: &far "{short} {role} implies an amax {times} {side} the model's median"
    effect: If the scale is wrong, so is every weight of this module, by that factor.
    fix: Compare that amax with the unquantized weight's, and quantize again if they differ.
  input:
    severity: warning
    message: *far
    effect: Its activations are clipped to almost nothing.
    fix: Calibrate again with data that reaches this module. --probe measures the real activations.
