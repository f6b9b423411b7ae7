- name: a head that was trained by itself
  base: quantized/llama-bf16
  config: {tie_word_embeddings: true}
  fires: {severity: warning, module: lm_head}
- name: an equal copy in a wider dtype
  base: quantized/llama-bf16
  config: {tie_word_embeddings: true}
  tensors:
    model.embed_tokens.weight: {shape: [256, 128]}
    lm_head.weight: {shape: [256, 128], dtype: F32}
  verdict: unproven
