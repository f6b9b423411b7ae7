- name: gate and up ten times apart
  base: quantized/modelopt-nvfp4-moe
  tensors: {model.layers.1.mlp.experts.2.up_proj.weight_scale_2: {times: 10}}
  fires: {severity: error, module: model.layers.1.mlp.experts.2.up_proj}
- name: q twice its siblings
  base: quantized/ct-nvfp4
  tensors: {model.layers.1.self_attn.q_proj.weight_global_scale: {times: 2}}
  fires: {severity: error, module: model.layers.1.self_attn.q_proj}
- name: six percent apart
  base: quantized/ct-nvfp4
  tensors: {model.layers.1.self_attn.q_proj.weight_global_scale: {times: 1.06}}
  fires: {severity: warning, module: model.layers.1.self_attn.q_proj}
- name: four percent apart
  base: quantized/ct-nvfp4
  tensors: {model.layers.1.self_attn.q_proj.weight_global_scale: {times: 1.04}}
  verdict: unproven
- name: an engine that does not fuse
  base: quantized/ct-nvfp4
  tensors: {model.layers.1.self_attn.q_proj.weight_global_scale: {times: 2}}
  options: {engine: transformers}
  fires: {severity: note}
- name: FP8 siblings are requantized
  base: quantized/modelopt-fp8
  tensors: {model.layers.1.self_attn.q_proj.weight_scale: {times: 10}}
  verdict: unproven
