id: embedding-overflow
summary: A token's embedding passes the fp16 limit once it is scaled
evidence: reproduced
effect_of: [non-finite-value, cast-overflow, scale-unusable, scale-inverted, scale-convention, scale-range,
  embedding-overflow]
explanation: |
  Gemma multiplies each embedding by the square root of the hidden size, so a value that fits in the file
  can overflow before the first layer.
outcomes:
  token:
    severity: error
    message: "{short}{ch} exceeds {limit} under {target} ({value}, {times} the limit)"
    how: Row {row} of the table, times the model's scale, gives this value.
    effect: Expect NaN for every prompt that holds that token.
    fix: "Serve it in {wider}."
