id: missing-layer
summary: The checkpoint does not have the layers that its config promises
evidence: stored
explanation: |
  Each stack of layers is counted and compared with its key in config.json, such as num_hidden_layers, encoder_layers
  or depths. A checkpoint can lose layers and still have an index that agrees with its shards, for example when only
  one rank of a pipeline-parallel job writes its part. Draft layers, for multi-token prediction, are counted separately.
effect: >-
  Expect wrong output, or an engine that refuses the model. transformers only logs a warning, and fills the missing
  weights with random values.
fix: |
  Export the checkpoint again. The likely cause is a save or a merge that left out some ranks or shards.
  If you removed layers on purpose, number the others from 0 and correct the config.
outcomes:
  absent:
    severity: error
    message: "{what} missing"
    how: "The config's {key} is {promised}, and {stack} has {stored}."
  needed:
    severity: error
    message: "{module} is missing"
    how: "With this config, {needed_by} has this layer, and the checkpoint has no tensor of it."
  no-layers:
    severity: error
    message: "{what} is missing"
    how: "The config names {architecture}, and no tensor belongs to {what}."
  tower:
    severity: warning
    message: the config describes a vision tower, and its tensors are missing
    how: "The config names {architecture} and has a vision_config. The checkpoint has only the language model's layers."
    effect: Images give wrong output, and some engines refuse to load the model. Text may work.
    fix: |
      Copy the tower from the original checkpoint. Most likely only the language model was fine-tuned or quantized.
      Or publish the model with a text-only config.
  gap:
    severity: warning
    message: "{module} is missing"
    how: "The other layers of {stack} are all alike, and their numbering skips this one."
  extra:
    severity: warning
    message: "{stack} has more layers than the config says"
    how: "The config's {key} is {promised}, and {stack} has {stored}."
    effect: transformers ignores the extra layers, so it runs a shorter model. Other engines may refuse to load it.
    fix: |
      Correct {key}. The config probably belongs to another model.
      If you meant to drop those layers, remove their tensors.
  draft:
    severity: note
    message: the config declares a draft (MTP) layer, and its tensors are missing
    how: "The config's {key} is {promised}. No layer follows the last ordinary one, and no tensor is named as a draft layer."
    effect: >-
      Speculative decoding with the draft layer fails to load, or has its drafts rejected. Ordinary generation works.
    fix: |
      Copy the draft layer from the original checkpoint. transformers does not load it, so a model that it saves loses it.
      Or set {key} to 0.
