id: low-headroom
summary: A real input comes close to the fp16 limit (needs --probe)
evidence: reproduced
explanation: |
  The probe tries a few inputs, and others go higher. Values that would be absorbed if they overflowed
  do not count.
thresholds:
  headroom:
    value: 1.5
    reason: The first token alone moves SmolLM2's peak by about a quarter.
how: "The {op} op gives this value. The input is {cause}.{follows}"
effect: Rare inputs give NaN while most work.
outcomes:
  local:
    severity: warning
    message: &close "{short}{ch} reaches {value} under {target}, with only {headroom} headroom"
    fix: |
      Try your own inputs with --prompts. To be safe use bf16, or keep it in fp32:
        {flags}
  residual:
    severity: warning
    message: *close
    fix: Try your own inputs with --prompts. To be safe use bf16, as it is the residual stream that needs the range.
