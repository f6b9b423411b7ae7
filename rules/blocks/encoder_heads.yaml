summary: The heads for classes and answers that BERT and its relatives put on the values hidden and pooled
flow:
  # Token classifiers read each token's value, and the others the pooled one.
  - {either: [pooled, hidden], chosen: =int("TokenClassification" in str(architectures))}
  - {affine: "{outer}classifier", needs_bias: true, optional: true, final: true}
  - {affine: "{outer}qa_outputs", needs_bias: true, from: hidden, optional: true, final: true}
  - if_present: "{outer}classifier.dense"
    flow:
      - {affine: "{outer}classifier.dense", needs_bias: true, first_token: true, from: hidden}
      - activation: tanh
      - {affine: "{outer}classifier.out_proj", needs_bias: true, final: true}
