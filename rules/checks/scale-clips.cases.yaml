- name: 0.00025141 after a norm of gain 1
  base: quantized/modelopt-nvfp4
  tensors: {model.layers.1.self_attn.q_proj.input_scale: {fill: 0.00025141}}
  options: {run: false}
  fires: {severity: warning, module: model.layers.1.self_attn.q_proj}
- name: the same, where the run shows that the engine takes the wider scale of k_proj
  base: quantized/modelopt-nvfp4
  tensors: {model.layers.1.self_attn.q_proj.input_scale: {fill: 0.00025141}}
  verdict: unproven
- name: 0.00025141 after a norm of gain 0.05
  base: quantized/modelopt-nvfp4
  tensors:
    model.layers.1.self_attn.q_proj.input_scale: {fill: 0.00025141}
    model.layers.1.input_layernorm.weight: {fill: 0.05}
  verdict: unproven
- name: the same gain in Gemma, where it means 1.05
  base: quantized/modelopt-nvfp4
  config: {model_type: gemma3_text}
  tensors:
    model.layers.1.self_attn.q_proj.input_scale: {fill: 0.00025141}
    model.layers.1.input_layernorm.weight: {fill: 0.05}
  fires: {severity: warning, module: model.layers.1.self_attn.q_proj}
- name: 0.00025141 with activations of 2
  base: quantized/modelopt-nvfp4
  tensors: {model.layers.1.mlp.down_proj.input_scale: {fill: 0.00025141}}
  options: {activation_amax: layers.1.mlp.down_proj=2}
  fires: {severity: warning, module: model.layers.1.mlp.down_proj}
- name: 0.00025141 with activations of 1
  base: quantized/modelopt-nvfp4
  tensors: {model.layers.1.mlp.down_proj.input_scale: {fill: 0.00025141}}
  options: {activation_amax: layers.1.mlp.down_proj=1}
  verdict: unproven
- name: a range that the norm's output vanishes in
  base: quantized/modelopt-nvfp4
  tensors:
    model.layers.1.self_attn.q_proj.input_scale: {fill: 20}
    model.layers.1.input_layernorm.weight: {fill: 0.005}
  fires: {severity: error, module: model.layers.1.self_attn.q_proj}
