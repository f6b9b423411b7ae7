# With a gain of 1 at width 64, a row whose entries all have size x can reach 64 x.
- name: a row of 1032s
  config: {model_type: mistral3, vision_config: {hidden_size: 64}}
  tensors:
    vision_tower.patch_conv.weight: {shape: [64, 3, 16, 16]}
    vision_tower.transformer.layers.0.attention_norm.weight: {shape: [64], fill: 1}
    vision_tower.transformer.layers.0.attention.q_proj.weight: {shape: [64, 64], set: {"5,:32": 1032, "5,32:": -1032}}
  options: {target: fp16}
  fires: {severity: warning, module: vision_tower.transformer.layers.0.attention.q_proj, channel: 5}
- name: a row of 1008s
  config: {model_type: mistral3, vision_config: {hidden_size: 64}}
  tensors:
    vision_tower.patch_conv.weight: {shape: [64, 3, 16, 16]}
    vision_tower.transformer.layers.0.attention_norm.weight: {shape: [64], fill: 1}
    vision_tower.transformer.layers.0.attention.q_proj.weight: {shape: [64, 64], set: {"5,:32": 1008, "5,32:": -1008}}
  options: {target: fp16}
  verdict: unproven
