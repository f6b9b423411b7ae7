- name: a bias that the reference does not have
  base: quantized/llama-bf16
  reference: quantized/llama-bf16
  tensors:
    model.layers.0.mlp.down_proj.bias: {shape: [128]}
  fires: {severity: warning, outcome: added, module: model.layers.0.mlp.down_proj}
- name: a buffer that the reference does not have
  base: quantized/llama-bf16
  reference: quantized/llama-bf16
  tensors:
    model.layers.0.self_attn.rotary_emb.inv_freq: {shape: [16]}
  verdict: unproven
