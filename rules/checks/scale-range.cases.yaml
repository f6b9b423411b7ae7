- name: a bf16 scale past fp16
  base: quantized/ct-w4a16
  tensors: {model.layers.1.mlp.down_proj.weight_scale: {set: {"3,0": 70000}}}
  options: {target: fp16}
  fires: {severity: error, module: model.layers.1.mlp.down_proj, channel: 3}
  alone: false  # the large weight also shows in the residual stream
- name: a bf16 scale under fp16
  base: quantized/ct-w4a16
  tensors: {model.layers.1.mlp.down_proj.weight_scale: {set: {"3,0": 1e-8}}}
  options: {target: fp16}
  fires: {severity: warning, module: model.layers.1.mlp.down_proj}
- name: the same in bf16
  base: quantized/ct-w4a16
  tensors: {model.layers.1.mlp.down_proj.weight_scale: {set: {"3,0": 1e-8}}}
  verdict: unproven
- name: float32 global scales are not cast
  base: quantized/ct-nvfp4
  tensors: {model.layers.1.mlp.down_proj.weight_global_scale: {fill: 100000}}
  options: {target: fp16}
  verdict: unproven
