- name: an input scale 30 times too small
  base: quantized/modelopt-nvfp4
  tensors: {model.layers.1.mlp.down_proj.input_scale: {times: 0.0333}}
  options: {probe: true}
  fires: {severity: warning, module: model.layers.1.mlp.down_proj}
- name: the same in one expert
  base: quantized/ct-nvfp4-moe
  tensors: {model.layers.1.mlp.experts.2.down_proj.input_global_scale: {times: 30}}
  options: {probe: true}
  fires: {module: model.layers.1.mlp.experts.2.down_proj}
- name: an input scale 30 times too large
  base: quantized/modelopt-nvfp4
  tensors: {model.layers.1.mlp.down_proj.input_scale: {times: 30}}
  options: {probe: true}
  verdict: unproven
- name: an input scale that small activations vanish under
  base: quantized/modelopt-nvfp4
  tensors: {model.layers.1.mlp.down_proj.input_scale: {fill: 30}}
  options: {probe: true}
  fires: {module: model.layers.1.mlp.down_proj}
- name: a K scale 30 times too small
  base: quantized/ct-fp8-static-kv
  tensors: {model.layers.1.self_attn.k_scale: {times: 0.0333}}
  options: {probe: true}
  fires: {module: model.layers.1.self_attn}
- name: V past the bare range of an FP8 cache
  base: quantized/llama-bf16
  tensors: &large {model.layers.1.self_attn.v_proj.weight: {times: 5000}}
  options: {probe: true, kv_cache_dtype: fp8}
  fires: {module: model.layers.1.self_attn}
- name: the same with an unquantized cache
  base: quantized/llama-bf16
  tensors: *large
  options: {probe: true}
  verdict: unproven
