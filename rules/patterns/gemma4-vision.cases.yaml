# With a gain of 1 at width 64, a row whose entries all have size x can reach 64 x.
- name: a row of 1032s
  config: {model_type: gemma4, vision_config: {hidden_size: 64, num_attention_heads: 1}}
  tensors:
    vision_tower.patch_embedder.input_proj.weight: {shape: [64, 768]}
    vision_tower.encoder.layers.0.input_layernorm.weight: {shape: [64], fill: 1}
    vision_tower.encoder.layers.0.self_attn.q_proj.linear.weight: {shape: [64, 64], set: {"5,:32": 1032, "5,32:": -1032}}
  options: {target: fp16}
  fires: {severity: warning, module: vision_tower.encoder.layers.0.self_attn.q_proj.linear, channel: 5}
- name: a row of 1008s
  config: {model_type: gemma4, vision_config: {hidden_size: 64, num_attention_heads: 1}}
  tensors:
    vision_tower.patch_embedder.input_proj.weight: {shape: [64, 768]}
    vision_tower.encoder.layers.0.input_layernorm.weight: {shape: [64], fill: 1}
    vision_tower.encoder.layers.0.self_attn.q_proj.linear.weight: {shape: [64, 64], set: {"5,:32": 1008, "5,32:": -1008}}
  options: {target: fp16}
  verdict: unproven
