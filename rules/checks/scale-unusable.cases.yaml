- name: one NaN among NVFP4 block scales
  base: quantized/modelopt-nvfp4
  tensors: {model.layers.1.mlp.down_proj.weight_scale: {set: {"11,3": .nan}}}
  fires: {severity: error, module: model.layers.1.mlp.down_proj, channel: 11, count: 1}
- name: a negative block scale
  base: quantized/ct-nvfp4
  tensors: {model.layers.1.mlp.down_proj.weight_scale: {set: {"11,3": -4}}}
  fires: {severity: error, module: model.layers.1.mlp.down_proj}
- name: the smallest block scale that ModelOpt writes
  base: quantized/modelopt-nvfp4
  tensors: {model.layers.1.mlp.down_proj.weight_scale: {set: {"11,3": 0.001953125}}}
  verdict: unproven
- name: an infinite scale on one expert
  base: quantized/ct-nvfp4-moe
  tensors: {model.layers.1.mlp.experts.2.down_proj.input_global_scale: {fill: .inf}}
  fires: {severity: error, module: model.layers.1.mlp.experts.2.down_proj}
- name: a denormal scale on one expert
  base: quantized/modelopt-nvfp4-moe
  tensors: {model.layers.1.mlp.experts.2.down_proj.input_scale: {fill: 1e-40}}
  fires: {severity: error, module: model.layers.1.mlp.experts.2.down_proj}
- name: a zero input scale
  base: quantized/modelopt-nvfp4
  tensors: {model.layers.1.mlp.down_proj.input_scale: {fill: 0}}
  fires: {severity: error, module: model.layers.1.mlp.down_proj}
- name: the same on a GPU that runs it weight-only
  base: quantized/modelopt-nvfp4
  tensors: {model.layers.1.mlp.down_proj.input_scale: {fill: 0}}
  options: {gpu: a100}
  fires: {severity: note}
- name: the same in a weight-only checkpoint
  base: quantized/modelopt-nvfp4
  config: {quantization_config: {quant_algo: W4A16_NVFP4}}
  tensors: {model.layers.1.mlp.down_proj.input_scale: {fill: 0}}
  fires: {severity: note}
- name: a zero global scale
  base: quantized/ct-nvfp4
  tensors: {model.layers.1.mlp.down_proj.weight_global_scale: {fill: 0}}
  fires: {severity: error, module: model.layers.1.mlp.down_proj}
- name: FP8 block scales near 1e-23
  base: quantized/ct-fp8-block
  tensors: {model.layers.1.mlp.down_proj.weight_scale: {set: {"0,1": 1e-23}}}
  fires: {severity: warning, module: model.layers.1.mlp.down_proj}
- name: a whole W4A16 scale tensor of NaN
  base: quantized/ct-w4a16
  tensors: {model.layers.1.mlp.down_proj.weight_scale: {fill: .nan}}
  fires: {severity: error, module: model.layers.1.mlp.down_proj, count: 256}
- name: an MXFP4 scale of 255
  base: quantized/ct-mxfp4
  tensors: {model.layers.1.mlp.down_proj.weight_scale: {set: {"2,2": 255}}}
  fires: {severity: error, module: model.layers.1.mlp.down_proj}
- name: an MXFP4 scale of 0
  base: quantized/ct-mxfp4
  tensors: {model.layers.1.mlp.down_proj.weight_scale: {set: {"2,2": 0}}}
  verdict: unproven
- name: Inf among GPTQ scales
  base: quantized/gptq
  tensors: {model.layers.1.mlp.down_proj.scales: {set: {"2,17": .inf}}}
  fires: {module: model.layers.1.mlp.down_proj, channel: 17}
- name: NaN among bitsandbytes block maxima
  base: quantized/bnb-nf4
  tensors: {model.layers.1.mlp.down_proj.weight.absmax: {set: {5: .nan}}}
  fires: {module: model.layers.1.mlp.down_proj}
- name: a stray negative integer scale
  base: quantized/ct-w8a8
  tensors: {model.layers.1.mlp.down_proj.weight_scale: {set: {5: -0.001}}}
  fires: {severity: warning, module: model.layers.1.mlp.down_proj}
- name: zero scales over live codes
  base: quantized/ct-fp8-dynamic
  tensors: {model.layers.1.mlp.down_proj.weight_scale: {set: {":4": 0}}}
  fires: {severity: error, module: model.layers.1.mlp.down_proj}
- name: a zero scale over a row of zeros
  base: quantized/ct-fp8-dynamic
  tensors:
    model.layers.1.mlp.down_proj.weight_scale: {set: {4: 0}}
    model.layers.1.mlp.down_proj.weight: {set: {4: 0}}
  verdict: unproven
- name: every KV scale is zero
  base: quantized/ct-fp8-static-kv
  tensors: {"*k_scale": {fill: 0}, "*v_scale": {fill: 0}}
  fires: {severity: error, tensor: model.layers.0.self_attn.k_scale}
- name: scales of exactly 1
  base: quantized/ct-fp8-static-kv
  tensors: {"*k_scale": {fill: 1}, "*v_scale": {fill: 1}, "*input_scale": {fill: 1}}
  verdict: unproven
