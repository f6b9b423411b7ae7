# With a gain of 1 at width 64, a row whose entries all have size x can reach 64 x.
- name: a row of 1032s
  config: {model_type: deepseek_v4, compress_ratios: [0]}
  tensors:
    layers.0.attn_norm.weight: {shape: [64], fill: 1}
    layers.0.attn.wq_a.weight: {shape: [64, 64], set: {5: 1032}}
  options: {target: fp16}
  fires: {severity: warning, module: layers.0.attn.wq_a, channel: 5}
- name: a row of 1008s
  config: {model_type: deepseek_v4, compress_ratios: [0]}
  tensors:
    layers.0.attn_norm.weight: {shape: [64], fill: 1}
    layers.0.attn.wq_a.weight: {shape: [64, 64], set: {5: 1008}}
  options: {target: fp16}
  verdict: unproven
