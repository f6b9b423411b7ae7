id: scale-shape
summary: A quantized module's tensors disagree with each other or with the config
evidence: stored
explanation: |
  The weight's shape and the config's group or block size fix the shape of every scale and zero point.
  A module that breaks this cannot be decoded, so it is also listed as skipped. A scale of the KV cache has one
  value, or one for each head if the config says so.
outcomes:
  shape:
    severity: error
    message: "{short} {role} does not fit its shape or the config"
    how: "{tensor} {detail}."
    effect: The engine fails to load, or applies scales to the wrong weights.
    fix: Use the config that was written with these weights, or export both again.
