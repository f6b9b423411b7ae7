- name: ModelOpt's input_scale under a compressed-tensors config
  base: quantized/ct-nvfp4
  tensors:
    model.layers.1.mlp.down_proj.input_global_scale: {fill: 0.00025141, rename: model.layers.1.mlp.down_proj.input_scale}
  fires: {severity: error, module: model.layers.1.mlp.down_proj}
- name: a divisor under a ModelOpt config
  base: quantized/modelopt-nvfp4
  tensors:
    model.layers.1.mlp.down_proj.weight_scale_2: {invert: true, rename: model.layers.1.mlp.down_proj.weight_global_scale}
  fires: {severity: error, module: model.layers.1.mlp.down_proj}
- name: FP8 has an input_scale under both
  base: quantized/ct-fp8-static-kv
  verdict: unproven
