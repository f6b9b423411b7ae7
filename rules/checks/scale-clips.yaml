id: scale-clips
summary: An input scale does not match the size of its activations
evidence: implied
effect_of: [absurd-value, scale-unusable, scale-inverted, scale-convention, scale-outlier, non-finite-value, scale-missing]
explanation: |
  A scale is meant for values up to some size, and larger activations are clipped to that size.
  The file shows their size only where a module reads an RMSNorm directly, and --activation-amax can state it.
  Where the run or the probe reached a scale, the rule calibration-error judges it by real values, in place of the norm.
thresholds:
  share-of-gain:
    value: 1
    reason: In SmolLM2, calibrated scales cover 6 to 92 times the root mean square of the preceding gain.
  share-of-stated:
    value: 0.5
    reason: Clipping Gaussian values at half their amax costs little; at a third it doubles the error.
effect: Quality drops, and no NaN or error reveals it. Activations are clipped.
outcomes:
  norm:
    severity: warning
    message: &clips "{short} {role} clips activations at {amax}"
    how: "It reads {norm}, whose typical output is already {needed}. {tensor} is {value}."
    fix: Calibrate again on real data, with the model's own norm weights.
  stated:
    severity: warning
    message: *clips
    how: "{tensor} is {value}, and --activation-amax says that activations reach {needed}."
    fix: |
      Calibrate again on data like yours.
      Or store {wanted} in {tensor}.
  vanishes:
    severity: error
    message: "{short} {role} covers so large a range that every activation becomes zero"
    how: "{tensor} is {value}, so it is meant for values up to {amax}. Its input never passes {needed}."
    effect: The module outputs nothing.
    fix: Calibrate again, and check whether the scale was stored as its reciprocal.
