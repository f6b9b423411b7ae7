- name: the token that ends a text
  base: quantized/llama-bf16
  config: {eos_token_id: [2, 9]}
  tensors: {model.embed_tokens.weight: {set: {9: 1e-21}}}
  fires: {severity: warning, module: model.embed_tokens, channel: 9, count: 1}
- name: the padding token, and a token that nothing uses
  base: quantized/llama-bf16
  config: {eos_token_id: 9, pad_token_id: 9}
  tensors: {model.embed_tokens.weight: {set: {9: 0, 20: 1e-21}}}
  verdict: unproven
