id: low-headroom
summary: A real input comes close to the fp16 limit
evidence: reproduced
effect_of: [activation-overflow, low-headroom]
explanation: |
  Headroom is the fp16 limit divided by the largest value that was measured. Only a few inputs are tried,
  and others give larger values. A value does not count if the next operation, such as tanh, would hide its overflow.
thresholds:
  headroom:
    value: 1.5
    reason: The first token alone moves SmolLM2's peak by about a quarter.
how: "It happens on {cause}. In float32, the {op} step gives this value there."
effect: Other inputs may overflow and give NaN, while most work.
outcomes:
  local:
    severity: warning
    message: &close "{short}{ch} reaches {value} under {target}, with only {headroom} headroom"
    fix: |
      Serve it in {wider} to be safe.
      Or measure your own inputs, by adding --prompts FILE.
  residual:
    severity: warning
    message: *close
    fix: |
      Serve it in {wider} to be safe.
      Or measure your own inputs, by adding --prompts FILE.
