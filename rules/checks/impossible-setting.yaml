id: impossible-setting
summary: A value in config.json or generation_config.json has a type or a size that no model can have
evidence: stored
explanation: |
  Counts must be whole numbers, epsilons must not be negative, and the base of a rotary embedding must be above 0.
  Some values must also fit others, as the number of key and value heads must divide the number of attention heads.
  For a model type that has a pattern, each value must also have the type that transformers declares for it.
  Nested configs, such as text_config, are checked too.
how: "{key} must be {needs}."
fix: Correct {key} in {file}. The model that this one was made from has the right value.
outcomes:
  impossible:
    severity: error
    message: "{key} cannot be {given} in {file}"
    effect: Loading fails, or the model computes NaN or nonsense.
  refused:
    severity: warning
    message: "transformers refuses {given} as {key} in {file}"
    how: "For this model type, transformers 5 needs {key} to be {needs}."
    effect: Loading fails in transformers 5, and in the engines that read the config with it.
  generation:
    severity: warning
    message: "{key} cannot be {given} in {file}"
    effect: transformers fails when it loads the model or generates with it.
  unusual:
    severity: note
    message: "{key} is {given} in {file}, which is unusual"
    how: "In other models, {key} must be {needs}. This one is not built by transformers or diffusers, and may give it another meaning."
