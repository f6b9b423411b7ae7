- name: a pattern whose norm adds 1 to its gain
  base: quantized/llama-bf16
  rule:
    id: llama
    summary: The first steps of Llama
    model_types: [llama]
    exact: true
    match: ["{prefix}layers.{n}.input_layernorm"]
    flow:
      - {embedding: "{prefix}embed_tokens"}
      - {rms_norm: "{prefix}layers.0.input_layernorm", epsilon: =rms_norm_eps, gain_offset: 1}
      - {affine: "{prefix}layers.0.self_attn.q_proj"}
  options: {target: fp16, probe: true}
  fires: {severity: note, outcome: output, module: model.layers.0.input_layernorm}
- name: the shipped pattern
  base: quantized/llama-bf16
  options: {target: fp16, probe: true}
  verdict: unproven
