id: calibration-error
summary: Real activations do not fit the range of their input or KV-cache scale
evidence: reproduced
effect_of:
  [non-finite-value, absurd-value, scale-unusable, scale-inverted, scale-convention, scale-clips, scale-outlier,
   fused-scale-mismatch, weight-differs]
explanation: |
  Each activation is rounded with the scale that the engine would use, and compared with what it was. What counts is the
  relative L2 error, and not the share of values: a few clipped outliers can carry most of the signal. An FP8 cache with
  no stored scales takes them to be 1.

  A scale that does not fit spoils what later ones see, so they are measured on a copy of the tokens that is not rounded.
  The distance between the outputs of the two copies is the damage, and sets the severity. Where there is a chat
  template, an error needs the chat to suffer. A scale that clips the typical token, or whose damage could not be
  measured, gets at least a warning.
thresholds:
  relative-error:
    value: 0.2
    reason: On new text, SmolLM2's healthy modules stay under 0.06 and badly calibrated ones pass 0.45.
  smoothed-error:
    value: 0.45
    reason: For an input with smoothing factors, unless there is damage. They leave no channel any room, and a healthy SmolLM2 reaches 0.23.
  typical-clipping:
    value: 0.02
    reason: Healthy scales change the typical token by 0.005 at most. If many pass this and there is damage, all are named.
  coarse-error:
    value: 0.45
    reason: For a range that is too wide, unless there is damage. With ranges 8 times too wide, SmolLM2 reaches 0.2 at no cost.
  all-lost:
    value: 0.9
    reason: Rounding then leaves nothing of the input, which is at least a warning, and an error if the damage is not known.
  kl-warning:
    value: 0.1
    reason: Healthy FP8 inputs and an FP8 cache give SmolLM2-135M about 0.02, and larger models lose less.
  kl-error:
    value: 1.5
    reason: The perplexity then grows several times over.
  output-warning:
    value: 0.25
    reason: For scores, embeddings and hidden states. Healthy FP8 inputs move them by a few percent.
  output-error:
    value: 0.9
    reason: An embedding has then moved about as far as unrelated texts are from their mean.
  four-bits:
    value: 0.4
    reason: Added to the limits but output-error where inputs have 4 bits. Healthy NVFP4 inputs give SmolLM2-135M 0.2 to 0.3.
how: "It covers values up to {covered}, real ones reach {peak}, and {damage}. {merged}"
effect: Quality drops, and no NaN or error reveals it.
fix: Calibrate again, on more varied data that includes the chat template.
outcomes:
  clips: &clips
    severity: warning
    message: "{short} {role} covers too small a range: clipping changes its {what} by {error}"
  vanishes: &vanishes
    severity: warning
    message: "{short} {role} covers too large a range: rounding changes its {what} by {error}"
  coarse: &coarse
    severity: warning
    message: "{short} has {what} that one static scale cannot hold: rounding changes them by {error}"
    fix: |
      Quantize again, with a dynamic scale for each token.
      Or leave this module unquantized.
  bare: &bare
    severity: warning
    message: "{short} has no scale for its {what}, and an FP8 cache changes them by {error}"
    how: "With no scale, FP8 covers values up to {covered}. Real ones reach {peak}, and {damage}."
    fix: |
      Calibrate KV-cache scales.
      Or serve with --kv-cache-dtype bfloat16 (float16 for a model in fp16).
  clips-severely: {<<: *clips, severity: error}
  vanishes-severely: {<<: *vanishes, severity: error}
  coarse-severely: {<<: *coarse, severity: error}
  bare-severely: {<<: *bare, severity: error}
  clips-harmlessly: {<<: *clips, severity: note, effect: &harmless The outputs hardly moved on the texts that were run.}
  vanishes-harmlessly: {<<: *vanishes, severity: note, effect: *harmless}
  coarse-harmlessly: {<<: *coarse, severity: note, effect: *harmless}
  bare-harmlessly: {<<: *bare, severity: note, effect: *harmless}
  format:
    severity: error
    message: "the model does not survive {what}"
    how: "No single scale is at fault, and {damage}."
    fix: Export it with more bits for its activations, or with its weights alone quantized.
