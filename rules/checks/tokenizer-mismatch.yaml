id: tokenizer-mismatch
summary: The tokenizer has ids that the embedding has no rows for
evidence: stored
explanation: |
  A token's id is a row of the embedding. More rows than tokens is fine. A token past the last row fails as soon as
  an input contains it, so the severity depends on whether ordinary inputs do.
how: "{tensor} has {rows} rows, and the tokenizer has {tokens}."
effect: An input with such a token fails with an index error or a CUDA assertion, or is refused by the engine.
fix: |
  Restore the model's own tokenizer, if this one belongs to another model.
  If you added tokens, call resize_token_embeddings and train the new rows.
effect_of: [shape-mismatch]
outcomes:
  padding-id:
    severity: error
    message: "the config's {key} is {id}, and the embedding has only {rows} rows"
    how: "{tensor} has {rows} rows, and this architecture makes row {id} its padding row."
    effect: transformers cannot build the model, and stops with "Padding_idx must be within num_embeddings".
    fix: |
      Set {key} to the id of the tokenizer's padding token.
      Or resize the embedding.
  config-id:
    severity: note
    message: "the config's {key} is {id}, and the embedding has only {rows} rows"
    how: "{tensor} has {rows} rows, so the model can neither read nor write token {id}."
    effect: Code that takes this id from the config fails with an index error, or never stops generating. The model loads.
    fix: Set {key} to the id that the tokenizer uses.
  end-id:
    severity: warning
    message: "no end token of generation_config.json has a row in the embedding"
    how: "{tensor} has {rows} rows, and the lowest eos_token_id is {id}."
    effect: The model cannot write such a token, so transformers goes on generating past the end of its answer.
    fix: Restore the model's own generation_config.json. This one most likely belongs to another model.
  draft:
    severity: error
    message: "{tensor} maps draft tokens to ids outside the vocabulary"
    how: "With the offsets in {tensor}, the ids run from {first} to {last}. The config's vocab_size is {size}."
    effect: Speculative decoding fails with an index error or a CUDA assertion, or drafts the wrong tokens.
    fix: Export the draft model again. d2t must hold each target id minus its draft id, and not the target id itself.
  learnt:
    severity: error
    message: "the tokenizer has {learnt} tokens, and the embedding has only {rows} rows"
    how: "{tensor} has {rows} rows. Ordinary text can give any of {learnt} ids, without any added token."
  special:
    severity: error
    message: the token that starts or ends a text has no row in the embedding
  sometimes-used:
    severity: warning
    message: a token of the chat template, or the padding token, has no row in the embedding
  unused:
    severity: note
    message: some added tokens have no row in the embedding
    effect: Only a text that spells one out fails. Neither the chat template nor the tokenizer adds them to an input.
    fix: If you mean to use these tokens, resize the embedding and train the new rows.
