id: scale-missing
summary: A quantized module lacks a scale that it needs
evidence: stored
explanation: |
  Engines do not always complain: vLLM leaves a missing NVFP4 scale as uninitialized memory. The usual
  cause is an expert that no calibration sample reached. An input scale is expected where the config
  asks for static activations, or where the layer's other experts have one.

  Smoothing factors are expected where the same module of another layer has them, where the config promises them, or
  where the input scales still show the range of a smoothed input.
how: The checkpoint has no {tensor}.
outcomes:
  weight:
    severity: error
    message: &missing "{short} has no {role}"
    effect: The engine fails to load, or runs on arbitrary numbers. The weights cannot be decoded.
    fix: Export the checkpoint again.
  input:
    severity: error
    message: *missing
    effect: Expect zeros or NaN whenever this module runs.
    fix: Calibrate again with data that reaches this module.
  smoothing:
    severity: warning
    message: *missing
    how: The same module of other layers has these smoothing factors.
    effect: If its weights were smoothed too, each channel of its input now counts by a wrong factor.
    fix: Export the checkpoint again.
  promised-smoothing:
    severity: error
    message: *missing
    how: The config says that this module was smoothed, and its quantizer folds these factors into no other tensor.
    effect: &unsmoothed Each channel of its input now counts by a wrong factor.
    fix: Export the checkpoint again.
  unit-range:
    severity: warning
    message: *missing
    how: In every layer, its input scale covers a range of exactly 1, which is what SmoothQuant's factors leave.
    effect: *unsmoothed
    fix: Export the checkpoint again.
  unused:
    severity: note
    message: "{short} has no {role}, but this GPU does not use it"
    fix: Calibrate again before serving on a GPU that quantizes activations.
  key:
    severity: error
    message: *missing
    how: It has a v_scale and no k_scale.
    effect: vLLM refuses to load it with an FP8 cache.
    fix: &recalibrate Calibrate the KV cache again.
  no-cache-scales:
    severity: note
    message: The config asks for a quantized KV cache, and no KV scales are stored
    how: Engines then use 1.0, which some recipes intend.
    fix: Calibrate them if the rule calibration-error shows that K or V does not fit without.
  cache:
    severity: warning
    message: *missing
    how: Other KV-cache scales are stored, and this one is not.
    effect: The engine falls back to K's scale or to 1.0, which may clip.
    fix: *recalibrate
