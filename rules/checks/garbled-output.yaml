id: garbled-output
summary: A language model no longer predicts text
evidence: reproduced
effect_of:
  [non-finite-value, absurd-value, all-zeros, zero-run, scale-unusable, scale-inverted, scale-convention, weight-differs,
   tensors-differ, scale-clips, calibration-error, broken-packing]
explanation: |
  An export can hold only ordinary numbers and still be destroyed: by codes packed in the wrong order, by two
  matrices that changed places, or by norms that were left behind when their factors were moved. So an easy
  sentence, a repeated phrase and a chat are run in float32, and the true tokens are looked up among the model's
  candidates. The text that it predicts best decides. The rank counts and not the loss, which is also high in
  healthy models that are too sure of themselves.

  Activations and the cache are rounded as the engine rounds them. The test is not made for a model that has no
  language head, or whose tokenizer is not for English words. One wrong layer among many is not enough to fail it.

  Whisper is given a few spoken English words instead. Missing them is a finding only if it also misses all the special
  tokens that start a transcript, because a model that was tuned for another language may have lost its English.
thresholds:
  rank:
    value: 200
    reason: Destroyed exports of SmolLM2 have over 700.
  damaged-rank:
    value: 10
    reason: Working models have a median rank of 1 to 3. With every down_proj 4 times too large, SmolLM2 has over 30.
  flat-logits:
    value: 1.5
    reason: The logits of a freshly initialized SmolLM2 have a standard deviation of 1, and those of trained models over 2.
how: >-
  {mistake}. On the text that it predicts best, {text}, the true token has a median rank of {rank} among {vocabulary}. A
  working model has it among the first few.
effect: The model loads and gives gibberish, in every dtype.
outcomes:
  plain:
    severity: error
    message: &garbled the model no longer predicts text
    fix: >-
      Convert or merge it again, and compare its tensors with the source's. Look for matrices that were swapped,
      transposed or permuted, for norms with 1 added or lost, and for a tokenizer or config of another model.
  quantized:
    severity: error
    message: *garbled
    fix: >-
      Check the unquantized model, and then export again. Look for codes packed in another order than the config
      says, for zero points that are off by one, for swapped matrices, and for norms saved without their smoothing factors.
  speech:
    severity: error
    message: the model no longer transcribes speech
    how: >-
      In {text}, the spoken words have a median rank of {rank} among {vocabulary}. It does not predict the tokens
      that start a transcript either. A working model has both among the first few.
    fix: Convert or export it again, and check it against its original with --reference, which names a wrong module.
  rounded:
    severity: error
    message: the model no longer predicts text once its activations are rounded
    effect: It gives gibberish wherever the engine rounds them. Its weights alone still work.
    fix: Calibrate it again, or export it with more bits for its activations.
  damaged:
    severity: warning
    message: the model predicts even easy text badly
    effect: Its answers will be poor, though they may still look like language.
    fix: Check it against its original with --reference, which names a wrong module. If there is none, use more bits.
  chat-not-tried:
    severity: warning
    message: the model does not predict plain text, and its chat template could not be tried
    effect: It gives gibberish, unless it is a chat model that works only inside its template.
    fix: Send it one chat request. If the reply is gibberish, export it again.
  untrained:
    severity: warning
    message: the model looks untrained, because it gives every token about the same score
    effect: It gives gibberish. That is expected of a tiny model made for tests.
    fix: If it was trained, load its weights and save it again. They were most likely never loaded.
  non-finite:
    severity: error
    message: "{short}{ch} gives NaN or Inf even in float32"
    how: It does so on {cause}.
    effect: Expect NaN in every dtype.
    fix: Export the checkpoint again. A weight in this module or before it is corrupt, and no dtype repairs that.
