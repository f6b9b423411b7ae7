- name: an MLP output
  base: quantized/llama-bf16
  tensors: {model.layers.1.mlp.down_proj.weight: {set: {21: 60000}}}
  options: {target: fp16, probe: true}
  fires: {severity: error, evidence: reproduced, module: model.layers.1.mlp.down_proj, channel: 21}
- name: one that only its loose bound puts past the limit
  base: quantized/llama-bf16
  tensors: {model.layers.1.mlp.down_proj.weight: {set: {21: 6000}}}
  options: {target: fp16, probe: true}
  verdict: unproven
