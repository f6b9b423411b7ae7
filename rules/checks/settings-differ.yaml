id: settings-differ
summary: A setting, or a file of settings, differs from the reference's
evidence: stored
needs_reference: true
explanation: |
  Many settings change what a model does and leave no trace in its tensors: the base of RoPE, the tokens that end an
  answer, the size of an image, the pooling of an embedder. Some show only on long inputs, which the comparison of
  outputs may not run. With --reference, every setting that both sides state is compared, in config.json,
  generation_config.json, the processor's config, the files of sentence-transformers and a pipeline's scheduler.
  Where only one config.json states a key, the model's pattern says whether its default computes the same.
how: "{module} was compared with the reference's."
fix: |
  Restore the reference's setting in {module}.
  If the change is intended, accept it in a baseline.
outcomes:
  changed:
    severity: warning
    message: "{setting} is {ours} here, and {theirs} in the reference"
    effect: The model loads and runs, and does something that the reference does not.
  dropped:
    severity: note
    message: "{module} does not state {setting}, which the reference's does"
    effect: The loader uses its default, which may or may not be the reference's value.
  end-token-lost:
    severity: error
    message: "{setting} is {ours} here, and {theirs} in the reference"
    how: The end tokens come from generation_config.json, or from config.json where there is no such file.
    effect: The model does not stop at a token that ends the reference's answers, and writes on until the length limit.
  end-token-added:
    severity: note
    message: "{setting} is {ours} here, and {theirs} in the reference"
    effect: The model also stops at a token at which the reference goes on.
  lost:
    severity: error
    message: "{module} is missing, and the reference has it"
    how: The files of the two folders were compared.
    effect: The part that it describes cannot be loaded from this folder.
    fix: "Copy {module} from the reference."
  lost-modules:
    severity: error
    message: "{module} is missing, and the reference has it"
    how: The files of the two folders were compared.
    effect: sentence-transformers falls back to its default pooling and drops the other modules, so the vectors can change.
    fix: Copy modules.json from the reference, with the folders that it lists and the other files of sentence-transformers.
  modules:
    severity: error
    message: "modules.json lists {ours} here, and {theirs} in the reference"
    effect: The model gives other vectors than the reference.
    fix: |
      Copy modules.json from the reference, with the folders that it lists.
      If the change is intended, accept it in a baseline.
