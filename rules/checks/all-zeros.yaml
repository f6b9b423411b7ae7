id: all-zeros
summary: A matrix or a norm's gain holds only zeros
evidence: stored
effect_of: [zero-run, scale-unusable]
explanation: |
  Training does not leave a whole matrix at zero. A copy that stopped early does, and so does a save or a merge
  that allocated a tensor and never filled it. Biases, masks, position tables, BatchNorm gains, gains that are
  applied as 1 + w, and layers that are known to start at zero (such as lora_B) are not reported.
thresholds:
  positive-gains:
    value: 0.9
    reason: >-
      For a model type whose norms are not known, the other gains decide. Gains that multiply directly are nearly
      all positive (99.5% or more in the median norm of each of 36 real models), and the w of 1 + w starts at zero
      and moves both ways.
how: Every value of {tensor} {shape} is zero.
effect: Expect worse or meaningless output. The model loads without an error, and this layer ignores its input.
fix: Download or export it again. The file was most likely copied, merged or saved incompletely.
outcomes:
  matrix:
    severity: error
    message: "{short} holds only zeros"
  codes:
    severity: error
    message: "{short} holds only zero bytes in place of its quantized weights"
    effect: >-
      Expect worse or meaningless output. The model loads, and this layer computes with constants in place of its
      weights.
  every-layer:
    severity: warning
    message: "{short} holds only zeros, as it does in every other layer"
    fix: |
      Export the model again, in case the conversion lost these weights.
      If these layers start at zero and have not been trained yet, ignore this rule for them.
  new-layer:
    severity: note
    message: "{short} holds only zeros, so its layer adds nothing to the model yet"
    effect: The layer passes its input on unchanged. That is how layers are added to a model before more training.
    fix: If this layer was meant to be trained already, export the model again.
  gain:
    severity: error
    message: "{short} is a norm whose gain is all zeros"
    effect: The norm erases its input, so what follows it gets no signal. The model loads without an error.
  every-gain:
    severity: note
    message: "{short} is a norm whose gain is all zeros, as it is in every other layer"
    effect: The norm erases its input, unless it multiplies by 1 + gain.
    fix: Look up in the model's code how this norm applies its gain.
