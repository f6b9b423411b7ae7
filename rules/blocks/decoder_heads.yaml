summary: The language head of a decoder, or the score of a classifier, whichever is stored
options:
  embedding: "{prefix}embed_tokens"
  predicts: next_token
  from: normed
flow:
  - {affine: "{outer}lm_head", tied_to: $embedding, predicts: $predicts, optional: true, final: true, from: $from}
  - {affine: "{outer}score", optional: true, final: true, from: $from}
