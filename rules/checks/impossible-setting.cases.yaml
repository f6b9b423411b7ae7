- name: a count that is no whole number
  base: quantized/llama-bf16
  config: {num_hidden_layers: 2.0}
  fires: {severity: error}
- name: a negative base of the rotary embedding
  base: quantized/llama-bf16
  config: {rope_parameters: {rope_theta: -1}}
  fires: {severity: error}
- name: the same where the repo's own code reads it
  base: quantized/llama-bf16
  config: {rope_parameters: {rope_theta: -1}, auto_map: {AutoModel: code.Model}}
  fires: {severity: note}
- name: a null where transformers takes none
  base: quantized/llama-bf16
  config: {attention_bias: null}
  fires: {severity: warning}
- name: a base that is a whole number, and a padding token that is switched off
  base: quantized/llama-bf16
  config: {rope_parameters: {rope_theta: 10000}, pad_token_id: -1}
  verdict: unproven
- name: a length written as a float, and a section that is no model's config
  base: quantized/llama-bf16
  config: {original_max_position_embeddings: 512.0, pooling_config: {dim: -1}}
  verdict: unproven
