id: index-mismatch
summary: The index disagrees with its shards, or loaders do not find the same weights
evidence: stored
explanation: |
  Loaders take the list of shards from the index. An upload that stopped halfway, or an index left from
  an earlier export, leaves weights that are never loaded. transformers prefers model.safetensors to an index, while
  vLLM, SGLang and diffusers prefer the index. A finding is one step milder if the engine that you name loads the
  checkpoint all the same.
fix: Save or upload the checkpoint again, so that the index and the shards come from one export.
outcomes:
  absent-shard:
    severity: error
    message: "the index names {file}, which is absent"
    how: "{index} names it, and there is no such file."
    effect: &unloaded Loading fails, or those weights are left uninitialized.
  absent-tensor:
    severity: error
    message: "the index lists a tensor of {short} that no shard holds"
    how: "{index} puts {tensor} in {file}."
    effect: *unloaded
  wrong-shard:
    severity: warning
    message: "the index puts a tensor of {short} in the wrong shard"
    how: "{index} puts {tensor} in {file}, and it is in another."
    effect: &overlooked A loader that follows the index tensor by tensor will not find it.
  unlisted-tensor:
    severity: warning
    message: "the index does not list a tensor of {short}"
    how: "{file} holds {tensor}, and {index} does not name it."
    effect: *overlooked
  duplicate-tensor:
    severity: error
    message: "a tensor of {short} is in two shards"
    how: "{tensor} is in {file} and in an earlier shard of {index}."
    effect: Which copy is loaded depends on the engine.
  stale-index:
    severity: error
    message: "{index} is left from another export, and the model is in {file}"
    how: "The index does not name {file}, and shards that it names are absent."
    effect: "vLLM, SGLang and diffusers follow the index, and fail. transformers loads {file}."
    fix: "Delete {index}, and any shards of the other export."
  other-shards:
    severity: error
    message: "{index} is left from another export, and names none of the shards"
    how: "The shards here are {file}."
    effect: Loading fails.
  no-index:
    severity: error
    message: "the shards have no index: {index} is absent"
    how: "{file} are all there, and nothing lists them."
    effect: transformers and diffusers find no weights. vLLM and SGLang load every safetensors file of the folder.
    fix: |
      Download or copy {index} too.
      Or save the checkpoint again.
  some-shards:
    severity: error
    message: "some shards and their index, {index}, are absent"
    how: "The names of {file} say that there are more."
    effect: *unloaded
    fix: Finish the download or the copy.
  no-metadata:
    severity: warning
    message: "{index} has no metadata"
    how: "{index} has a weight_map, and no object named metadata."
    effect: transformers and diffusers stop with a KeyError. vLLM and SGLang do not read that part.
    fix: 'Add "metadata": {{}} to the index.'
  other-name:
    severity: warning
    message: "transformers does not look for weights in {file}"
    how: The folder has neither model.safetensors nor model.safetensors.index.json.
    effect: transformers finds no weights, or loads a pickle that was not checked.
    fix: |
      Rename it to model.safetensors, or to model.safetensors.index.json if it is an index.
      Or give its name as transformers_weights in config.json.
  beyond-one-file:
    severity: warning
    message: "transformers does not load {file}"
    how: "{index} names it beside model.safetensors, and transformers reads no index if that file is there."
    effect: transformers gives those weights fresh, untrained values.
    fix: Rename model.safetensors to model-main.safetensors, in the folder and in the index.
  copies-differ:
    severity: warning
    message: "{file} and {index} hold different weights, and loaders differ in which they pick"
    how: The tensors differ in their names, shapes or values. Both copies were checked.
    effect: The model that you test with transformers may not be the one that an engine serves.
    fix: Delete the copy that is out of date.
  two-copies:
    severity: note
    message: "{file} and {index} both hold the model, and loaders differ in which they pick"
    how: The tensors agree in their names and shapes, and in a sample of their values. Both copies were checked.
    fix: Keep only one copy.
