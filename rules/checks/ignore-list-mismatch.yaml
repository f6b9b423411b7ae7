id: ignore-list-mismatch
summary: The config's list of unquantized modules disagrees with the tensors
evidence: stored
explanation: |
  Engines build each layer from the config, and only then load its tensors. Names do not always say what
  is a Linear, so an unquantized module counts only when its peers in other layers are quantized, or when
  it is one of the usual projections in a quantized stack.
effect: The engine builds the wrong kind of layer. It fails to load, or reads the bytes as something else.
outcomes:
  unlisted:
    severity: error
    message: "{short} is stored as {dtype}, but the config's {key} list does not name it"
    how: The config quantizes every linear layer that it does not list.
    fix: Add "{name}" to {key} in the quantization config.
  nothing:
    severity: warning
    message: The config says {method}, and no weight is quantized
    how: Every linear layer is stored as plain floats.
    fix: Remove quantization_config from the config, or export the quantized weights.
  declared:
    severity: error
    message: "{short} is stored as {dtype}, but the config's {key} names it"
    how: The config says that this module is quantized.
    fix: Remove "{name}" from {key} in the quantization config.
  listed:
    severity: error
    message: "{short} is stored as {scheme}, but the config's {key} list names it"
    how: The config says that this module is not quantized.
    fix: Remove the entry that matches "{name}" from {key} in the quantization config.
