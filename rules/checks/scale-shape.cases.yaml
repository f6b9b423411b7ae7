- name: too few block scales
  base: quantized/modelopt-nvfp4
  tensors: {model.layers.1.mlp.down_proj.weight_scale: {shape: [128, 8], dtype: F8_E4M3, fill: 1}}
  fires: {severity: error, module: model.layers.1.mlp.down_proj}
- name: a group size that the scales do not have
  base: quantized/gptq
  config: {quantization_config: {group_size: 64}}
  fires: {severity: error}
- name: a weight_shape that the codes do not have
  base: quantized/ct-w4a16
  tensors: {model.layers.1.mlp.down_proj.weight_shape: {set: {1: 128}}}
  fires: {module: model.layers.1.mlp.down_proj}
- name: a group index that was never filled
  base: quantized/gptq
  tensors: {model.layers.1.mlp.down_proj.g_idx: {fill: -1}}
  fires: {module: model.layers.1.mlp.down_proj}
- name: a scalar of shape [1]
  base: quantized/modelopt-fp8
  tensors: {model.layers.1.mlp.down_proj.weight_scale: {shape: [1], dtype: F32, fill: 0.0002}}
  verdict: unproven
