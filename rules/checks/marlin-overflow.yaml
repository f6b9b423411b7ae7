id: marlin-overflow
summary: A layer's output fits fp16, but the Marlin kernel overflows on the way to it
evidence: reproduced
effect_of: [scale-unusable, scale-inverted, scale-convention]
explanation: |
  In SGLang, and in vLLM before 0.19, the kernel that runs NVFP4 without FP4 hardware rounds each sum to fp16 before
  it applies the global scale. What it rounds is the layer's output over 128 times that scale. So the layer's real
  limit is 65504 x 128 x its global scale, which is usually about 3,100 times its largest weight.
how: >-
  A real input gives an output of {value}, and the kernel holds {held} for it.
  The kernel's behaviour is from the engine's source code.
effect: Expect NaN or wrong output. That layer's output becomes Inf.
outcomes:
  overflows:
    severity: error
    message: "{short} exceeds {limit}, its limit under fp16 in {engine} on the {gpu} ({value}, {times} the limit)"
    fix: |
      Serve it in {wider}.
      Or use vLLM 0.19.0 or later.
  overflows-in-some:
    severity: note
    message: "{short} exceeds {limit}, its limit under fp16 where {engine} runs Marlin ({value}, {times} the limit)"
    fix: Give --gpu and --engine to see if it concerns you.
