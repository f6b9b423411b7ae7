- name: a global scale that was left at 1
  base: quantized/ct-nvfp4
  tensors: {model.layers.1.mlp.down_proj.weight_global_scale: {fill: 1}}
  fires: {severity: warning, module: model.layers.1.mlp.down_proj}
- name: a weight 1000 times smaller than its peers
  base: quantized/modelopt-fp8
  tensors: {model.layers.1.mlp.down_proj.weight_scale: {times: 0.001}}
  fires: {severity: warning, module: model.layers.1.mlp.down_proj}
- name: a weight 200 times larger than its peers
  base: quantized/modelopt-fp8
  tensors: {model.layers.1.mlp.down_proj.weight_scale: {times: 200}}
  verdict: unproven
- name: an input scale that has collapsed
  base: quantized/modelopt-fp8
  tensors: {model.layers.1.mlp.down_proj.input_scale: {fill: 1e-9}}
  options: {run: false}
  fires: {severity: warning, module: model.layers.1.mlp.down_proj}
