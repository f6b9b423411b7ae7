id: activation-overflow
summary: A real input takes a value past the fp16 limit
evidence: reproduced
effect_of: [affine-overflow, embedding-overflow, standardize-overflow, non-finite-value, cast-overflow,
  scale-unusable, scale-inverted, activation-overflow]
explanation: |
  The run and the probe put inputs through the real weights in float32 and watch every op that would be fp16. An
  overflow counts only if its Inf would still change the numbers at the next matmul or at the output:
  tanh, ReLU and soft caps absorb some. The first overflow is reported, and the later ones are listed under it.
how: "It happens on {cause}. In float32, the {op} step gives this value there."
effect: >-
  Expect {symptom}. The value becomes Inf, and the next norm makes that NaN unless the runtime clamps it.{mitigation}
outcomes:
  local:
    severity: error
    message: &exceeds "{short}{ch} exceeds {limit} under {target} ({value}, {times} the limit)"
    fix: "Serve it in {wider}."
  residual:
    severity: error
    message: *exceeds
    fix: "Serve it in {wider}."
    how: >-
      It happens on {cause}. In float32, the {op} step gives this value there. The residual stream itself is too
      large, so one module in fp32 is not enough.
