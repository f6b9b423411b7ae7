# With a gain of 1 at width 64, a row whose entries all have size x can reach 64 x.
- name: a row of 1032s
  config: {model_type: dinov2}
  tensors:
    encoder.layer.0.norm1.weight: {shape: [64], fill: 1}
    encoder.layer.0.attention.attention.query.weight: {shape: [64, 64], set: {"5,:32": 1032, "5,32:": -1032}}
  options: {target: fp16}
  fires: {severity: warning, module: encoder.layer.0.attention.attention.query, channel: 5}
- name: a row of 1008s
  config: {model_type: dinov2}
  tensors:
    encoder.layer.0.norm1.weight: {shape: [64], fill: 1}
    encoder.layer.0.attention.attention.query.weight: {shape: [64, 64], set: {"5,:32": 1008, "5,32:": -1008}}
  options: {target: fp16}
  verdict: unproven
