id: tied-head-differs
summary: The config ties the head to the embedding, and a different head is stored
evidence: stored
explanation: |
  With tie_word_embeddings, the head is the embedding. Storing an equal copy of it is common and harmless. A head with
  other values means that the two were trained or merged separately. Rows from the start, the middle and the end of
  both are compared, so a difference in a few other rows is not noticed.
thresholds:
  difference:
    value: 0.01
    reason: A copy that was rounded to bf16 differs by less than 0.4%.
  quantized-difference:
    value: 0.3
    reason: A copy that was quantized to 4 bits differs by about 10%.
outcomes:
  differs:
    severity: warning
    message: "{module} differs from the embedding that the config ties it to"
    how: "tie_word_embeddings is true, and sampled rows of {module} and {embedding} differ by {difference}."
    effect: >-
      The output depends on the engine. Recent versions of transformers and vLLM use the stored head. transformers 4 and
      older versions of vLLM use one table for both.
    fix: |
      Set tie_word_embeddings to false if the stored head is the trained one, as in a Flan-T5 that transformers 5 saved.
      If the embedding is the trained one, remove the head.
