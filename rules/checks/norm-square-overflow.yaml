id: norm-square-overflow
summary: The square of a norm's input passes the fp16 limit (needs --norms fp16)
evidence: reproduced
effect_of: [activation-overflow, norm-square-overflow]
explanation: |
  A norm squares its input to get the variance, and a LayerNorm subtracts the mean first. PyTorch, vLLM and SGLang
  do this in fp32. A runtime that does it in fp16, as an ONNX graph with its norms split into single operations
  can, overflows as soon as an input reaches 256. Too little headroom, by the threshold of low-headroom, is a warning.
how: Its input reaches {root} on {cause}.
fix: |
  Serve it in {wider}.
  Or compute the norms in fp32, and check that with --norms fp32 in place of --norms fp16.
outcomes:
  overflow:
    severity: error
    message: "{short}{ch} squares its input to {value} under {target}, {times} the limit of {limit}"
    effect: The variance is infinite, so the norm outputs zeros or NaN for that token.
  close:
    severity: warning
    message: "{short}{ch} squares its input to {value} under {target}, with only {headroom} headroom"
    effect: Rare inputs give wrong output while most work.
