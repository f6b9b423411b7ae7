id: past-bare-range
summary: A value needs a scale to fit in FP8
evidence: stored
effect_of: [absurd-value]
explanation: |
  FP8 quantization divides each tensor by a scale first, so a value past the range of FP8 itself is no fault. It
  would be one in a tool that casts without scaling; --target fp8-unscaled checks for that.
outcomes:
  scaled:
    severity: note
    message: "{short}{ch} stores {value}, which {target} holds only with a scale (its own range ends at {limit})"
    how: "It has {values} past the range. The worst is {tensor}{index}."
    fix: Use a quantizer that stores scales, as llm-compressor and ModelOpt do. Do not cast this tensor straight to FP8.
