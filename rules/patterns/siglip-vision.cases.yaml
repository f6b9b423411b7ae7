# With a gain of 1 at width 64, a row whose entries all have size x can reach 64 x.
- name: a row of 1032s
  config: {model_type: siglip_vision_model, hidden_size: 64}
  tensors:
    embeddings.patch_embedding.weight: {shape: [64, 3, 16, 16]}
    encoder.layers.0.layer_norm1.weight: {shape: [64], fill: 1}
    encoder.layers.0.self_attn.q_proj.weight: {shape: [64, 64], set: {"5,:32": 1032, "5,32:": -1032}}
  options: {target: fp16}
  fires: {severity: warning, module: encoder.layers.0.self_attn.q_proj, channel: 5}
- name: a row of 1008s
  config: {model_type: siglip_vision_model, hidden_size: 64}
  tensors:
    embeddings.patch_embedding.weight: {shape: [64, 3, 16, 16]}
    encoder.layers.0.layer_norm1.weight: {shape: [64], fill: 1}
    encoder.layers.0.self_attn.q_proj.weight: {shape: [64, 64], set: {"5,:32": 1008, "5,32:": -1008}}
  options: {target: fp16}
  verdict: unproven
