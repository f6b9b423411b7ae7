# After a LayerNorm of gain 1 at width 64, a row with one entry x can reach nearly 8 x.
- name: an entry of 8400
  config: {model_type: phi}
  tensors:
    model.layers.0.input_layernorm.weight: {shape: [64], fill: 1}
    model.layers.0.self_attn.q_proj.weight: {shape: [64, 64], set: {"5,0": 8400}}
  options: {target: fp16}
  fires: {severity: warning, module: model.layers.0.self_attn.q_proj, channel: 5}
- name: an entry of 8100
  config: {model_type: phi}
  tensors:
    model.layers.0.input_layernorm.weight: {shape: [64], fill: 1}
    model.layers.0.self_attn.q_proj.weight: {shape: [64, 64], set: {"5,0": 8100}}
  options: {target: fp16}
  verdict: unproven
