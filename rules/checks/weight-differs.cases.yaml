# tests/reference/test_weights.py has a test for each cause.
- name: one scale is 1.5 times too large
  base: quantized/ct-fp8-dynamic
  reference: quantized/llama-bf16
  tensors:
    model.layers.1.mlp.up_proj.weight_scale: {times: 1.5}
  fires: {severity: error, outcome: factor, module: model.layers.1.mlp.up_proj}
- name: an export as the tool wrote it
  base: quantized/ct-fp8-dynamic
  reference: quantized/llama-bf16
  verdict: unproven
