# With a gain of 1 at width 64, a row whose entries all have size x can reach 64 x.
- name: a row of 1032s
  config: {model_type: llama4_text}
  tensors:
    model.layers.0.post_attention_layernorm.weight: {shape: [64], fill: 1}
    model.layers.0.feed_forward.router.weight: {shape: [64, 64], set: {5: 1032}}
  options: {target: fp16}
  fires: {severity: warning, module: model.layers.0.feed_forward.router, channel: 5}
- name: a row of 1008s
  config: {model_type: llama4_text}
  tensors:
    model.layers.0.post_attention_layernorm.weight: {shape: [64], fill: 1}
    model.layers.0.feed_forward.router.weight: {shape: [64, 64], set: {5: 1008}}
  options: {target: fp16}
  verdict: unproven
