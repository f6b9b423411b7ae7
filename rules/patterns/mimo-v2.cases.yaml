# With a gain of 1 at width 64, a row whose entries all have size x can reach 64 x.
- name: a row of 1032s
  config: {model_type: mimo_v2_flash}
  tensors:
    model.layers.0.input_layernorm.weight: {shape: [64], fill: 1}
    model.layers.0.self_attn.q_proj.weight: {shape: [64, 64], set: {5: 1032}}
  options: {target: fp16}
  fires: {severity: warning, module: model.layers.0.self_attn.q_proj, channel: 5}
- name: a row of 1008s
  config: {model_type: mimo_v2_flash}
  tensors:
    model.layers.0.input_layernorm.weight: {shape: [64], fill: 1}
    model.layers.0.self_attn.q_proj.weight: {shape: [64, 64], set: {5: 1008}}
  options: {target: fp16}
  verdict: unproven
