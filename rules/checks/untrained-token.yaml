id: untrained-token
summary: The chat template or the config uses a token whose embedding was never trained
evidence: stored
effect_of: [all-zeros, zero-run]
explanation: |
  A base model often reserves the tokens of a chat format without training them, and their embedding rows stay
  at or near zero. The model then cannot tell these tokens apart, and fine-tuning on them can give NaN gradients
  (unslothai/unsloth#658). The padding token, and reserved tokens that nothing uses, are not reported.
thresholds:
  largest-value:
    value: 1.0e-6
    reason: >-
      Llama 3's untrained rows are reported near 1e-21. In the real models measured, the faintest row has a value of
      4e-5 (Pythia), and in all the others every row has one above 2e-3.
how: "No value is above {limit} in these rows of {tensor}: {ids}."
effect: The model loads without an error, but reads these tokens as blanks. Fine-tuning on them can give NaN gradients.
outcomes:
  template:
    severity: warning
    message: "{short} is untrained for {number} that the chat template uses: {tokens}"
    fix: >-
      Use the chat model. This is most likely a base model with a chat model's template, or a fine-tune that left the
      embedding frozen.

      Or set these rows to the mean of the others, and train the embedding and the output head.
  config:
    severity: warning
    message: "{short} is untrained for {number} that the config starts or ends a text with: {tokens}"
    fix: |
      Correct the config's token ids. It most likely names a token that was reserved or added after training.
      Or set these rows to the mean of the others, and train the embedding and the output head.
  optional:
    severity: note
    message: "{short} is untrained for {number} that the chat template uses only for tools, reasoning or media: {tokens}"
    effect: Plain chat is not affected, and neither is a placeholder that an image or a sound replaces.
    fix: Train these rows before you rely on tool calls or reasoning.
