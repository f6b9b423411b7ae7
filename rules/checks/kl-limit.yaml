id: kl-limit
summary: The KL divergence is above the limit that --max-kl sets
evidence: reproduced
effect_of: [calibration-error, weight-differs, tensors-differ, garbled-output, outputs-differ]
explanation: |
  The mean KL divergence says how far a model's predictions are from its original's, in nats for each token. It is
  measured as the model is served with --reference, or predicted with --deep and a target that quantizes. Without
  --deep it rests on a paragraph and a short chat, so leave room for its standard error.
how: "It is the mean over {count} tokens{error}."
effect: The model's answers are further from its original's than you allow.
outcomes:
  measured:
    severity: error
    message: "the KL divergence from the reference is {value}, and your limit is {limit}"
    fix: Export it again, with more bits or with its most sensitive modules left unquantized.
  predicted:
    severity: error
    message: "quantizing to {format} would give a KL divergence of {value}, and your limit is {limit}"
    fix: Choose a format with more bits, or leave out the modules that --verbose ranks and test that with --keep-fp32.
