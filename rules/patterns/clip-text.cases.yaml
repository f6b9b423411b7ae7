# With a gain of 1 at width 64, a row whose entries all have size x can reach 64 x.
- name: a row of 1032s
  config: {model_type: clip, text_config: {hidden_size: 64}}
  tensors:
    text_model.embeddings.token_embedding.weight: {shape: [32, 64]}
    text_model.encoder.layers.0.layer_norm1.weight: {shape: [64], fill: 1}
    text_model.encoder.layers.0.self_attn.q_proj.weight: {shape: [64, 64], set: {"5,:32": 1032, "5,32:": -1032}}
  options: {target: fp16}
  fires: {severity: warning, module: text_model.encoder.layers.0.self_attn.q_proj, channel: 5}
- name: a row of 1008s
  config: {model_type: clip, text_config: {hidden_size: 64}}
  tensors:
    text_model.embeddings.token_embedding.weight: {shape: [32, 64]}
    text_model.encoder.layers.0.layer_norm1.weight: {shape: [64], fill: 1}
    text_model.encoder.layers.0.self_attn.q_proj.weight: {shape: [64, 64], set: {"5,:32": 1008, "5,32:": -1008}}
  options: {target: fp16}
  verdict: unproven
