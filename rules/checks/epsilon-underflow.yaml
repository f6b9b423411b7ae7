id: epsilon-underflow
summary: An epsilon is zero in fp16, and a real input then gives NaN or Inf (needs --probe)
evidence: reproduced
explanation: |
  Model code often adds a small constant before a division or a logarithm, as in x / (norm + 1e-12). In fp16,
  a constant of 3e-8 or less rounds to zero. The probe follows each such zero through the next operations, and
  reports it only if it becomes a NaN or an Inf that reaches a matmul or the output. Fused norm kernels add
  their epsilon in fp32, so they are not affected.
outcomes:
  zero:
    severity: error
    message: "{short} relies on an epsilon of {value}, which is zero under {target}"
    how: "Only this epsilon keeps a value from being zero on {cause}. Without it, the result is NaN or Inf."
    effect: Expect NaN in the output for inputs like this one.
    fix: "Serve it in {wider}."
