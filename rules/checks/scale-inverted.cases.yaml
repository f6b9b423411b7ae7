- name: 0.00025141 stored as a divisor
  base: quantized/ct-nvfp4
  tensors: {model.layers.1.mlp.down_proj.input_global_scale: {fill: 0.00025141}}
  fires: {severity: error, module: model.layers.1.mlp.down_proj}
- name: 0.00025141 as a ModelOpt multiplier
  base: quantized/modelopt-nvfp4
  tensors: {model.layers.1.mlp.down_proj.input_scale: {fill: 0.00025141}}
  verdict: unproven
- name: every scale of 4-bit integers
  base: quantized/ct-w4a16
  tensors: {"*weight_scale": {invert: true}}
  fires: {severity: error}
- name: every input scale
  base: quantized/modelopt-nvfp4
  tensors: {"*input_scale": {invert: true}}
  fires: {severity: error}
- name: every FP8 input scale
  base: quantized/modelopt-fp8
  tensors: {"*input_scale": {invert: true}}
  fires: {severity: error}
- name: a weight's global scale
  base: quantized/modelopt-nvfp4
  tensors: {model.layers.1.self_attn.q_proj.weight_scale_2: {invert: true}}
  options: {target: fp16}
  fires: {severity: error, module: model.layers.1.self_attn.q_proj}
- name: FP8 block scales
  base: quantized/ct-fp8-block
  tensors: {model.layers.1.mlp.down_proj.weight_scale: {invert: true}}
  fires: {severity: error, module: model.layers.1.mlp.down_proj}
- name: one true outlier, as SmolLM2 has
  base: quantized/modelopt-nvfp4
  tensors: {model.layers.1.mlp.down_proj.input_scale: {fill: 1.185}}
  options: {run: false}
  fires: {severity: note}
- name: the same, where the run shows that it does no harm
  base: quantized/modelopt-nvfp4
  tensors: {model.layers.1.mlp.down_proj.input_scale: {fill: 1.185}}
  verdict: unproven
- name: deliberate scales of 1
  base: quantized/modelopt-nvfp4-moe
  tensors: {"*input_scale": {fill: 1}}
  verdict: unproven
- name: INT8 scales
  base: quantized/ct-w8a8
  tensors: {model.layers.1.mlp.down_proj.weight_scale: {invert: true}}
  fires: {severity: error, module: model.layers.1.mlp.down_proj}
