id: standardize-overflow
summary: Stored statistics put ordinary activations past the fp16 limit
evidence: implied
effect_of: [non-finite-value, cast-overflow, scale-unusable, scale-inverted, scale-convention, scale-range,
  standardize-overflow]
explanation: |
  In (h - bias) * scale, the two buffers are the mean and the inverse standard deviation of h as seen in training.
  They tell how large h is without running the model. It is h itself that overflows, before the
  subtraction, so whatever produces h has to stay in fp32 as well.
thresholds:
  deviations:
    value: 4
    reason: One value in 30,000 lies further out, and one image has hundreds of thousands.
  mean-share:
    value: 0.5
    reason: A mean past half of the limit leaves less than a factor of two for any unusual input.
effect: Expect NaN for images, which shows as <pad> in every answer.
fix: "Serve it in {wider}."
outcomes:
  overflow:
    severity: error
    message: "{short}{ch} exceeds {limit} under {target} ({value}, {times} the limit)"
    how: >-
      The stored mean of that channel is {mean} and its standard deviation is {spread}. The value is {deviations}
      deviations from the mean. That is past the limit in {channels}.
  close:
    severity: warning
    message: "{short}{ch} has a mean of {mean}, close to the {target} limit of {limit}"
    how: The stored mean alone is {times} the limit, and its standard deviation is {spread}.
    effect: An unusual image may give NaN, which shows as <pad> in the answer.
