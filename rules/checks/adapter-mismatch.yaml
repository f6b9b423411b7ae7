id: adapter-mismatch
summary: An adapter does not fit the model that --base names, or its own config
evidence: stored
explanation: |
  With --base, each of a LoRA's tensors is matched to a weight of the base, as PEFT matches them. PEFT refuses a wrong
  shape, but it drops a tensor that has no place, so the model can load and yet lack a part of its training.
  Each kind of mismatch is reported once, at its first tensor, with a count. What does not fit is left out of the merge.
fix: |
  Give --base the model that the adapter was trained on.
  If it is that model, restore the adapter's own adapter_config.json.
outcomes:
  absent:
    severity: error
    message: "the base has no {name} for the adapter to change"
    how: "{base} stores no weight of that name. Tensors with this fault: {count}."
    effect: PEFT drops these tensors, or refuses the adapter if none of its targets exists.
  shape:
    severity: error
    message: "the LoRA of {name} is {stored}, but the weight is {needed}"
    how: "The product of its two factors was compared with the weight in {base}. LoRAs with this fault: {count}."
    effect: Loading fails with a size mismatch.
  saved-shape:
    severity: error
    message: "the adapter's {name} is {stored}, but the base's is {needed}"
    how: "This tensor replaces a weight of {base}. Tensors with this fault: {count}."
    effect: Loading fails with a size mismatch.
  head:
    severity: error
    message: "the adapter's head is {stored}, and no weight of the base has that width"
    how: "It was compared with the weights of {base}. Tensors with this fault: {count}."
    effect: Loading fails with a size mismatch.
  rank:
    severity: error
    message: "a LoRA's factors are {a} and {b}, but its config gives a rank of {rank}"
    how: "The rank comes from r and rank_pattern in adapter_config.json. LoRAs with this fault: {count}."
    effect: Loading fails with a size mismatch.
  flat:
    severity: error
    message: "a LoRA's factors are {a} and {b}, which are not both matrices"
    how: "LoRAs with this fault: {count}."
    effect: Loading fails with a size mismatch.
    fix: Save the adapter again, with its parameters gathered. FSDP and ZeRO-3 hold them flattened.
  vector:
    severity: error
    message: "{tensor} is {stored}, but its layer has {outputs} outputs"
    how: "It needs one value for each output. Tensors with this fault: {count}."
    effect: Loading fails with a size mismatch.
  tokens:
    severity: error
    message: "the adapter's trained token rows do not fit an embedding of {needed}"
    how: "They are {stored}, and the highest of trainable_token_indices is {last}."
    effect: Loading fails.
  untargeted:
    severity: error
    message: "the adapter holds a LoRA for {name}, which its config does not target"
    how: >-
      The config's target_modules, exclude_modules and layers_to_transform leave it out. LoRAs with this fault: {count}.
    effect: PEFT drops these tensors, so the model lacks a part of its training.
  left-out:
    severity: error
    message: "the adapter's config targets {module}, and the adapter has no LoRA for it"
    how: "Other layers of {base} have one, so it may be for a base with fewer layers. Modules with this fault: {count}."
    effect: PEFT warns of missing keys, and leaves these modules untrained.
  target-left-out:
    severity: warning
    message: "the adapter's config targets {module}, and the adapter has no LoRA for it in any layer"
    how: "{base} has such layers, and target_modules lists them. Modules with this fault: {count}."
    effect: PEFT warns of missing keys, and leaves these modules untrained.
  no-head:
    severity: warning
    message: "the adapter's task_type is {task}, and it holds no head"
    how: PEFT saves the trained head with an adapter of this type.
    effect: Loading it on a model that has such a head fails with a KeyError.
    fix: |
      Save the adapter again with its head.
      If it has no head, correct task_type in adapter_config.json.
  unsaved:
    severity: error
    message: "modules_to_save names {module}, and the adapter does not hold it"
    how: "Weights with this fault: {count}."
    effect: Loading fails with a KeyError.
  no-magnitudes:
    severity: error
    message: the config sets use_dora, and a LoRA has no magnitude vector
    how: "LoRAs with this fault: {count}."
    effect: PEFT uses the lengths of the base's rows in place of the trained ones.
  unused-magnitudes:
    severity: error
    message: the adapter holds DoRA's magnitude vectors, and its config does not set use_dora
    how: "LoRAs with this fault: {count}."
    effect: PEFT drops these tensors, so the model lacks a part of its training.
  prefix:
    severity: error
    message: "the adapter's tensors are named {written}*, and PEFT looks for {expected}*"
    how: "The names were compared with those of {base}. Tensors with this fault: {count}."
    effect: PEFT warns of missing keys, loads none of these tensors, and serves the base without them.
    fix: |
      Rename the tensors from {written}* to {expected}*.
      Or save the adapter again, from a model that is wrapped by PEFT once and by nothing else.
  refused-config:
    severity: error
    message: "PEFT refuses the adapter's config: {reason}"
    how: This was read in the source of PEFT 0.22.
    effect: Loading raises an error.
    fix: Correct adapter_config.json.
  file-name:
    severity: error
    message: "the adapter's tensors are in {module}, and PEFT reads only adapter_model.safetensors"
    how: PEFT looks neither for other names nor for an index.
    effect: Loading fails, or takes another file.
    fix: Put the tensors in one file named adapter_model.safetensors.
  for-the-original:
    severity: error
    message: "the adapter was made for {original}, and {base} is a rescaled copy of that"
    how: "The copy's record shows that `fix` multiplied weights that the adapter changes. Such weights: {count}."
    effect: The adapter loads with no error, and is several times too strong or too weak in those layers.
    fix: Merge the adapter into the original, and run `fix` on the merged model.
  rescaled-base:
    severity: warning
    message: "{base} is a rescaled copy of {original}, and an adapter that was made for the original does not fit it"
    how: "The adapter's config names neither as its base. Weights that both it and `fix` change: {count}."
    effect: Unless it was trained on the copy, the adapter is several times too strong or too weak in those layers.
    fix: |
      Merge the adapter into the original, and run `fix` on the merged model.
      If it was trained on the copy, name that as base_model_name_or_path in adapter_config.json.
