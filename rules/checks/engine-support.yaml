id: engine-support
summary: The engine refuses to load this checkpoint, on any GPU
evidence: advisory
explanation: |
  Engines drop support for some quantized formats, and refuse some models and formats in fp16. The file itself
  may be sound. An engine that is named without a version is taken to be the newest one that dtype-lint knows.
how: This was read in the engine's source code.
effect: The engine stops with an error while it loads the model.
outcomes:
  layout:
    severity: warning
    message: "{engine} does not load {what}"
    how: "This was read in the engine's source code. See {source}."
    fix: "{remedy}"
  method:
    severity: warning
    message: "{engine} does not know the quantization method {method}"
    how: "This was read in the engine's source code. See {source}."
    effect: The engine stops with an error, or loads the model without its quantized weights.
    fix: |
      Use another engine or format.
      If you have installed a plugin for this method, ignore this rule.
  fp16:
    severity: warning
    message: "{engine} refuses to run {what} in fp16"
    fix: "Serve it in {wider}."
  bf16-only:
    severity: warning
    message: &only "{engine} runs {what} only in bf16"
    fix: Serve it in bf16.
  bf16-only-without-bf16:
    severity: warning
    message: *only
    fix: Use a newer GPU, or another format.
