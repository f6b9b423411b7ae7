id: index-mismatch
summary: The index disagrees with its shards
evidence: stored
explanation: |
  Loaders take the list of shards from the index. An upload that stopped halfway, or an index left from
  an earlier export, leaves weights that are never loaded.
fix: Save or upload the checkpoint again, so that the index and the shards come from one export.
outcomes:
  absent-shard:
    severity: error
    message: "the index names {file}, which is absent"
    how: "{index} names it, and there is no such file."
    effect: &unloaded Loading fails, or those weights are left uninitialized.
  absent-tensor:
    severity: error
    message: "the index lists a {short} tensor that no shard holds"
    how: "{index} puts {tensor} in {file}."
    effect: *unloaded
  wrong-shard:
    severity: warning
    message: "the index puts a {short} tensor in the wrong shard"
    how: "{index} puts {tensor} in {file}, and it is in another."
    effect: &overlooked A loader that follows the index tensor by tensor will not find it.
  unlisted-tensor:
    severity: warning
    message: "the index does not list a {short} tensor"
    how: "{file} holds {tensor}, and {index} does not name it."
    effect: *overlooked
  duplicate-tensor:
    severity: error
    message: "a {short} tensor is in two shards"
    how: "{tensor} is in {file} and in an earlier shard of {index}."
    effect: Which copy is loaded depends on the engine.
