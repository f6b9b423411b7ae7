id: gpu-support
summary: The GPU cannot run this checkpoint, or runs it with unquantized activations
evidence: advisory
explanation: |
  Native FP8 needs compute capability 8.9 and native FP4 needs 10.0. Older GPUs dequantize the weights and
  leave activations alone, so input scales are not used there. Each engine also has an oldest GPU for each
  format. With no --engine, those of the newest vLLM apply.
how: This is from the engine's table of supported GPUs.
outcomes:
  weight-only:
    severity: note
    message: The {gpu} runs {format} with quantized weights only, and unquantized activations
    effect: Weights are dequantized to the compute dtype, and input scales are not used.
  weight-only-in-engine:
    severity: note
    message: On the {gpu}, {engine} runs these {format} linear layers with quantized weights only
    how: The GPU has {format} in hardware, but the engine prefers a kernel that does not use it for scales in blocks.
    effect: Weights are dequantized to the compute dtype, and activations are not quantized.
  too-old:
    severity: warning
    message: The {gpu} cannot run this {format} checkpoint
    how: &minimum "{engine} needs compute capability {minimum} for it."
    effect: The engine refuses to load it.
    fix: &newer Use a newer GPU, or another format.
  too-old-elsewhere:
    severity: note
    message: The {gpu} may not run this {format} checkpoint
    how: *minimum
    fix: *newer
  engine-too-new:
    severity: warning
    message: "{engine} does not run on the {gpu}"
    how: As released, it needs compute capability {minimum} for any model.
    effect: The engine fails when it starts.
    fix: Use a newer GPU, or an engine that supports this one.
  bf16-only:
    severity: warning
    message: "{engine} runs {format} only in bf16"
    effect: It refuses to load the checkpoint in fp16.
    fix: Serve it in bf16.
  not-native:
    severity: note
    message: The {gpu} has no native {format}; whether the engine emulates it was not checked
  fnuz:
    severity: note
    message: The {gpu} computes FP8 in the E4M3 FNUZ format, which differs from the usual E4M3
    how: The same byte means half the value there, the largest value is 240, and the byte for -0 is NaN.
    effect: vLLM and SGLang convert weights and scales as they load them. A kernel that misses this gives NaN or garbage.
  dtype:
    severity: warning
    message: The {gpu} has no {format}
    effect: Engines refuse {format}, or fall back to {fallback}.
    fix: "Serve it in {fallback}, and check that with --target {fallback}."
  emulated:
    severity: warning
    message: The {gpu} has no {format}
    how: &kept transformers keeps the dtype that it is given, whatever the GPU.
    effect: &emulated PyTorch emulates {format} slowly, and the kernels that need it in hardware do not run.
    fix: &fallback Load the model in {fallback}, after a check with --target {fallback}.
  emulated-by-some:
    severity: note
    message: The {gpu} has no {format}
    how: *kept
    effect: *emulated
    fix: *fallback
  forced-fp16:
    severity: warning
    message: On the {gpu}, this engine runs in fp16 even when it is asked for {format}
    effect: What fits only in {format} overflows there.
    fix: Check it with --target fp16, since that is what will run.
