id: scale-convention
summary: An NVFP4 scale has the other tool's name
evidence: stored
explanation: |
  ModelOpt stores amax / 2688 as weight_scale_2 and input_scale. compressed-tensors stores 2688 / amax as
  weight_global_scale and input_global_scale. The config decides which an engine looks for, so a tensor
  with the other name is either never loaded or read as its reciprocal.
outcomes:
  foreign:
    severity: error
    message: "{short} has {role}, but a {method} config expects {expected}"
    how: "{tensor} is {value}. Read as {expected}, it would be meant for values up to {amax}."
    effect: Every activation becomes zero, or the weights grow by orders of magnitude.
    fix: |
      If the config was replaced, restore the one that came with the weights.
      If it is the right config, export again, so that the scale is stored as {expected}.
