id: activation-overflow
summary: A real input takes a value past the fp16 limit (needs --probe)
evidence: reproduced
explanation: |
  The probe runs inputs through the real weights in float32 and watches every op that would be fp16. An
  overflow counts only if its Inf would still change the numbers at the next matmul or at the output:
  tanh, ReLU and soft caps absorb some. The first one is reported, and those after it are folded in.
how: "The {op} op gives this value. The input is {cause}.{follows}"
effect: "Inf there, then NaN after the next norm, and one token repeated for ever.{mitigation}"
outcomes:
  local:
    severity: error
    message: &exceeds "{short}{ch} exceeds {limit} under {target} ({value}, {times} the limit)"
    fix: |
      Keep it in fp32, and declare that with:
        {flags}
      Or use bf16.
  residual:
    severity: error
    message: *exceeds
    fix: |
      Use bf16: the residual stream itself needs the range, so no one module in fp32 is enough.
      Or keep all of these in fp32, and declare that with:
        {flags}
