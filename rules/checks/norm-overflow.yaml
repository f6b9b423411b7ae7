id: norm-overflow
summary: A norm's own output can pass the fp16 limit
evidence: reachable
effect_of: [non-finite-value, cast-overflow, scale-unusable, scale-inverted, scale-convention, scale-range,
  norm-overflow]
explanation: |
  When one channel dominates its input, a norm of width n outputs sqrt(n) times that channel's gain. Large
  models do have such channels, and Gemma 3 has gains in the thousands.
outcomes:
  reachable:
    severity: warning
    message: "{short}{ch} can exceed {limit} under {target} ({value}, {times} the limit)"
    how: >-
      The gains allow this value, but no prompt or image is known to produce it. An input that one channel dominates
      does, in {channels}. --deep measures real inputs.
    effect: Such an input would give NaN or wrong output.
    fix: "Serve it in {wider}."
