id: ignore-list-mismatch
summary: The config's list of unquantized modules disagrees with the tensors
evidence: stored
explanation: |
  Engines build each layer from the config, and only then load its tensors. A name does not always say whether
  a module is a linear layer. So an unquantized module is reported only when the same module is quantized in other
  layers, or when it is one of the usual attention or MLP projections of a quantized model. A draft (MTP) layer
  counts only for an engine that builds it from the same config, and an entry for one does not cover the main model's
  layer of the same number.

  Engines also differ in how they match entries. In FP8 lists, vLLM takes only whole names, and SGLang no wildcards.
  transformers renames some modules before it looks them up.
effect: The engine builds the wrong kind of layer, so it fails to load or misreads the bytes.
outcomes:
  unlisted:
    severity: error
    message: &unlisted "{short} is stored as {dtype}, but the config's {key} list does not name it"
    how: The config says that every linear layer outside that list is quantized.
    fix: &add Add {entry} to {key} in the quantization config.
  detected-by-some:
    severity: warning
    message: *unlisted
    how: The config says that every linear layer is quantized, and only some engines look at the tensors instead.
    effect: >-
      Some loaders build a quantized layer and find no weights for it. vLLM loads it correctly, and so does SGLang 1.0.1
      for GPTQ.
    fix: |
      Add {entry} to {key} in the quantization config.
      Or name your engine with --engine, to see if it concerns you.
  detected:
    severity: note
    message: *unlisted
    how: This engine finds the unquantized layers from the tensors, so it loads the module correctly.
    effect: Other engines may fail to load it.
    fix: *add
  missed:
    severity: error
    message: &missed "{short} is stored as {dtype}, but {engine} finds no entry for it in the config's {key} list"
    how: &own_way An entry seems to cover it, but this engine does not match entries in that way.
    effect: &no_scale That engine builds a quantized layer that has no scale or no weights, often with no error.
    fix: &add_name Add "{name}" to {key} in the quantization config.
  missed-by-some:
    severity: note
    message: *missed
    how: *own_way
    effect: *no_scale
    fix: *add_name
  unread:
    severity: error
    message: "{short} is stored as {dtype}, but {engine} does not read the exclusions in the config's {key}"
    how: Only vLLM and SGLang read them.
    effect: *no_scale
    fix: |
      Serve it with vLLM or SGLang.
      Or quantize this layer too.
  draft:
    severity: warning
    message: *unlisted
    how: It is in a draft layer, which this engine builds from the same quantization config.
    effect: With speculative decoding, the engine builds a quantized layer that has no scale. Without, it is not loaded.
    fix: *add
  inside:
    severity: error
    message: '{short} is stored as {scheme}, but {engine} takes "{entry}" in the config''s {key} list to name it'
    how: This engine leaves a module unquantized if it finds an entry inside the module's name.
    effect: It loads the codes as weights and drops their scales, so the output is garbage.
    fix: 'Remove or narrow "{entry}" in {key}. SGLang 0.5.11 and later match only whole parts of a name.'
  nothing:
    severity: warning
    message: The config says {method}, but no weight is quantized
    how: Every linear layer is stored as plain floats.
    fix: |
      Export the quantized weights.
      If the model is meant to be unquantized, remove quantization_config from the config.
  declared:
    severity: error
    message: "{short} is stored as {dtype}, but the config's {key} names it"
    how: The config says that this module is quantized.
    fix: Remove "{name}" from {key} in the quantization config.
  listed:
    severity: error
    message: "{short} is stored as {scheme}, but the config's {key} list names it"
    how: The config says that this module is not quantized.
    fix: >-
      Remove or narrow the entry that matches "{name}" in {key} in the quantization config.
      An entry such as "layers.1*" also matches layers 10 to 19, and "layers.1.*" does not.
  prefix:
    severity: error
    message: &prefix '{short} is stored as {scheme}, but vLLM takes "{entry}" in the config''s {key} list to name it'
    how: &substring vLLM leaves a module unquantized if its name contains an entry of that list.
    fix: &narrow Write the entry as "{entry}.*".
  prefix-in-vllm:
    severity: warning
    message: *prefix
    how: *substring
    effect: vLLM builds the wrong kind of layer. SGLang does not match entries in this way.
    fix: *narrow
