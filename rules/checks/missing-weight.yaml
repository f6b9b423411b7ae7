id: missing-weight
summary: A weight that the model needs is not in the checkpoint
evidence: stored
explanation: |
  Where a pattern or the probe knows the architecture, it says which weights belong. For any other architecture, each
  layer and expert is compared with the others of its type. A language model also needs its token embedding, and a
  head unless the config ties the two. When the difference may be by design, the finding is a warning.
effect: >-
  Expect wrong output, or an engine that refuses the model. transformers only logs a warning, and gives the weight
  fresh, untrained values.
fix: Export the checkpoint again. The likely cause is a conversion, merge or save that skipped or renamed it.
outcomes:
  needed:
    severity: error
    message: "{tensor} is missing"
    how: "With this config, {needed_by} needs it."
  needed-block:
    severity: error
    message: "all of {module} is missing"
    how: "With this config, {needed_by} needs it."
  norm-without-block:
    severity: error
    message: "the {what} of {layer} is missing"
    how: "The layer has {norm}, and no block for that norm to feed. Its name is probably {module}."
  peers:
    severity: error
    message: "{tensor} is missing"
    how: "It is stored for {having}."
  block:
    severity: error
    message: "all of {module} is missing"
    how: "It is stored for {having}."
  companion:
    severity: error
    message: "{tensor} is missing"
    how: "Its block has {others}, which cannot work without it."
  head:
    severity: error
    message: "{module} is missing, and the config does not tie it to the embedding"
    how: "The config names {architecture}, and {untied}. No stored matrix can be its head."
    fix: |
      Export it again from the full model, with its head.
      If the model was trained with a tied head, set tie_word_embeddings to true.
      If it is only meant for embeddings, name the base class in architectures.
  embedding:
    severity: error
    message: "the token embedding is missing"
    how: "The config's vocab_size is {size}, and no embedding of that size is stored. Its name is probably {tensor}."
  task-head:
    severity: error
    message: "the head of {architecture} is missing"
    how: "The config names {architecture}, and only the weights of the base model are stored."
    fix: |
      Export the model again with its head.
      If it is meant as a base model, name the base class in architectures.
  wrapped:
    severity: error
    message: "{count} tensors have {part} in their names, so transformers does not load them"
    how: "{architecture} has no weight named {tensor}. It looks for {expected}."
    fix: |
      Save it again after you unwrap or merge it. torch.compile, DDP, FSDP or PEFT wrapped it when it was saved.
      Or remove {part} from the names.
  misplaced:
    severity: error
    message: "{count} tensors have an extra {part} in their names, so transformers does not load them"
    how: "{architecture} has no weight named {tensor}. It looks for {expected}."
    fix: &prefix Remove the extra {part} from the names, or save the model again. The code that saved it added a prefix wrongly.
  doubled:
    severity: warning
    message: "{count} tensors have the prefix {part} twice"
    how: "{architecture} has no weight named {tensor}. Its name for that is {expected}."
    effect: vLLM refuses the model. transformers can drop one prefix, and may still load it.
    fix: *prefix
  misnamed:
    severity: error
    message: "{expected} is stored as {tensor}, so transformers does not load it{also}"
    how: "With this config, {needed_by} needs {expected}. It has no place for {tensor}, which has the same shape."
    fix: Rename the tensors, or convert the model again. If it is meant for its own code, the config needs an auto_map.
  draft:
    severity: error
    message: "{tensor} of this draft model is missing"
    how: "It is needed, because {why}."
    effect: Loading fails, or the drafts name the wrong tokens and are rejected, which makes generation slower.
  low-rank:
    severity: error
    message: "{tensor} is missing"
    how: "{partner} is stored, and a low-rank update is the product of the two."
    effect: Loading fails, or the missing matrix keeps its initial values and what was trained for this module is lost.
