summary: The score of a classifier, or the language head, whichever is stored. A step after it takes the logits
options:
  embedding: "{prefix}embed_tokens"
  predicts: next_token
  needs_bias: false
  from: normed
flow:
  - {affine: "{outer}score", optional: true, final: true, from: $from}
  - affine: "{outer}lm_head"
    tied_to: $embedding
    predicts: $predicts
    needs_bias: $needs_bias
    optional: true
    final: true
    from: $from
