id: zero-rows
summary: Rows of a quantized weight are all zero
evidence: stored
effect_of: [scale-unusable, scale-inverted, scale-convention, scale-range, all-zeros, zero-run]
explanation: |
  The original weights are not read, so a row may already have been zero before it was quantized, as padding
  and pruned neurons are. A few such rows are a note. Many suggest that the quantizer rounded them to zero,
  unless they are the last rows, whole attention heads, or the same rows of both inputs of a gated MLP.
  None of these explains many zero rows in a matrix that holds the queries, keys and values together.
thresholds:
  share:
    value: 0.05
    reason: Padding and dead neurons are a few rows in a thousand in most models.
how: The first is ch{channel} of {tensor}.
outcomes:
  many:
    severity: warning
    message: &zero "{short} has {count} of {rows} that quantized to zero"
    effect: Those channels output nothing.
    fix: Quantize again from bf16, unless these rows are zero in the unquantized weights too.
  few:
    severity: note
    message: *zero
