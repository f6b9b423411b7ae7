id: shape-mismatch
summary: A weight's shape contradicts the config, or the same weight in other layers
evidence: stored
explanation: |
  Engines build the model from config.json and then copy each stored weight into it, so the shapes must agree exactly.
  That holds for the embedding too: it may have more rows than the tokenizer has tokens, but vocab_size must give the
  number of rows, unless the model's code pads it.
effect: transformers refuses to load the model. Other engines refuse too, or load only a part of the weight.
fix: |
  Restore the config that was saved with these weights. This one may belong to another model.
  If the config is right, export the checkpoint again. The weight may be one tensor-parallel slice.
effect_of: [shape-mismatch]
outcomes:
  config:
    severity: error
    message: "{module} has shape {stored}, and the config needs {needed}{also}"
    how: "The needed shape follows from the config's {keys}."
  architecture:
    severity: error
    message: "{module} has shape {stored}, and the model needs {needed}"
    how: "With this config, {needed_by} needs {needed} for {tensor}."
  peers:
    severity: error
    message: "{module} has shape {stored}, where others have {needed}"
    how: "The same weight has shape {needed} in {having}."
  flat:
    severity: error
    message: "{module} has shape {stored}, and must be a matrix"
    how: "{tensor} has one axis. Flattened matrices in this model: {count}."
    fix: Save it again with a full state dict. The likely cause is an FSDP save of flattened or sharded parameters.
  odd-fp4:
    severity: error
    message: "{module} has shape {stored}, and the last axis of an F4 tensor must be even"
    how: "{tensor} is stored as F4, of which torch keeps two values in each element."
    effect: safetensors refuses to give the tensor to torch.
    fix: Pad the last axis to an even length, and export the checkpoint again.
  vocabulary:
    severity: error
    message: "{module} has {rows} rows, and the config's vocab_size is {size}"
    how: "{tensor} has {rows} rows, one for each token.{also}"
    fix: >-
      Set vocab_size to the number of rows, which the embedding and the head must share. Most likely the embedding was
      resized, and only the weights or only the config were saved.

      If the tokenizer has more tokens than that, the embedding was cut short: export the checkpoint again.
