- name: one expert has no input scale
  base: quantized/modelopt-nvfp4-moe
  tensors: {model.layers.1.mlp.experts.2.up_proj.input_scale: null}
  fires: {severity: error, module: model.layers.1.mlp.experts.2.up_proj}
- name: the same, known only from its peers
  base: quantized/ct-nvfp4-moe
  config: {quantization_config: null}
  tensors: {model.layers.1.mlp.experts.2.up_proj.input_global_scale: null}
  fires: {severity: error, module: model.layers.1.mlp.experts.2.up_proj}
  alone: false
- name: no global scale
  base: quantized/ct-nvfp4
  tensors: {model.layers.1.mlp.down_proj.weight_global_scale: null}
  fires: {severity: error, module: model.layers.1.mlp.down_proj}
- name: an FP8 weight with no scale
  base: quantized/ct-fp8-dynamic
  tensors: {model.layers.1.mlp.down_proj.weight_scale: null}
  fires: {severity: error, module: model.layers.1.mlp.down_proj}
- name: a v_scale with no k_scale
  base: quantized/ct-fp8-static-kv
  tensors: {model.layers.1.self_attn.k_scale: null}
  fires: {severity: error, module: model.layers.1.self_attn}
- name: a weight-only checkpoint needs no input scales
  base: quantized/modelopt-nvfp4
  config: {quantization_config: {quant_algo: W4A16_NVFP4}}
  tensors: {"*input_scale": null}
  verdict: unproven
- name: SmoothQuant with none of its factors
  base: schemes/modelopt-int8-smoothquant
  tensors: {"*pre_quant_scale": null}
  options: {run: false}
  fires: {severity: warning, outcome: unit-range, module: model.layers.0.mlp.down_proj}
  alone: false
