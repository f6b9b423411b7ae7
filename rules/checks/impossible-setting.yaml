id: impossible-setting
summary: A value in config.json has a type or a size that no model can have
evidence: stored
explanation: |
  Counts must be whole numbers, epsilons must not be negative, and the base of a rotary embedding must be above 0.
  Some values must also fit others, as the number of key and value heads must divide the number of attention heads.
  Nested configs, such as text_config, are checked too.
how: "{key} must be {needs}."
fix: Correct {key} in {file}. The model that this one was made from has the right value.
outcomes:
  impossible:
    severity: error
    message: "{key} cannot be {given} in {file}"
    effect: Loading fails, or the model computes NaN or nonsense.
  unusual:
    severity: note
    message: "{key} is {given} in {file}, which is unusual"
    how: "In other models, {key} must be {needs}. This one is not built by transformers or diffusers, and may give it another meaning."
