# At width 64, a norm with a gain of x can reach 8 x.
- name: a gain of 8400
  config: {model_type: olmo2}
  tensors:
    model.layers.0.post_attention_layernorm.weight: {shape: [64], fill: 1, set: {5: 8400}}
  options: {target: fp16}
  fires: {severity: warning, module: model.layers.0.post_attention_layernorm, channel: 5}
- name: a gain of 8100
  config: {model_type: olmo2}
  tensors:
    model.layers.0.post_attention_layernorm.weight: {shape: [64], fill: 1, set: {5: 8100}}
  options: {target: fp16}
  verdict: unproven
