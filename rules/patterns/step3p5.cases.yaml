# With a gain of 1 at width 64, a row whose entries all have size x can reach 64 x.
- name: a row of 1032s
  config: {model_type: step3p5}
  tensors:
    model.layers.0.input_layernorm.weight: {shape: [64], fill: 0}
    model.layers.0.self_attn.g_proj.weight: {shape: [64, 64], set: {5: 1032}}
  options: {target: fp16}
  fires: {severity: warning, module: model.layers.0.self_attn.g_proj, channel: 5}
- name: a row of 1008s
  config: {model_type: step3p5}
  tensors:
    model.layers.0.input_layernorm.weight: {shape: [64], fill: 0}
    model.layers.0.self_attn.g_proj.weight: {shape: [64, 64], set: {5: 1008}}
  options: {target: fp16}
  verdict: unproven
