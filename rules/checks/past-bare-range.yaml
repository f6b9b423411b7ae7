id: past-bare-range
summary: A value needs a scale to fit in FP8
evidence: stored
explanation: |
  FP8 quantization divides each tensor by a scale first, so a value past the bare range is no fault. It
  would be one in a tool that casts without scaling; --target fp8-unscaled checks for that.
outcomes:
  scaled:
    severity: note
    message: "{short}{ch} stores {value}, past the bare {target} range of {limit}"
    how: "{values} past the range. The worst is {tensor}{index}."
    fix: Nothing, if the quantizer uses scales. Do not cast this tensor without one.
