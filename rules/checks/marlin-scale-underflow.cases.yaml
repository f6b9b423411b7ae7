- name: one layer whose block scales are all below 2^-6, on a T4
  base: quantized/modelopt-nvfp4
  tensors: &small
    model.layers.1.mlp.down_proj.weight_scale: {fill: 0.013671875}
    model.layers.1.mlp.down_proj.weight_scale_2: {fill: 1}
  options: {engine: vllm@0.35.0, gpu: t4}
  fires: {severity: error, module: model.layers.1.mlp.down_proj}
- name: the same at exactly 2^-6
  base: quantized/modelopt-nvfp4
  tensors:
    model.layers.1.mlp.down_proj.weight_scale: {fill: 0.015625}
    model.layers.1.mlp.down_proj.weight_scale_2: {fill: 1}
  options: {engine: vllm@0.35.0, gpu: t4, select: marlin}
  verdict: unproven
- name: a few small block scales in a usual export
  base: quantized/modelopt-nvfp4
  tensors: {model.layers.1.mlp.down_proj.weight_scale: {set: {"0:8": 0.0078125}}}
  options: {engine: vllm@0.35.0, gpu: t4}
  verdict: unproven
