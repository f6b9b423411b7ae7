- name: large queries and keys
  base: quantized/llama-bf16
  tensors:
    model.layers.1.self_attn.q_proj.weight: {times: 1000}
    model.layers.1.self_attn.k_proj.weight: {times: 1000}
  options: {target: fp16, probe: true}
  fires: {severity: note, module: model.layers.1.self_attn}
- name: large queries alone
  base: quantized/llama-bf16
  tensors: {model.layers.1.self_attn.q_proj.weight: {times: 1000}}
  options: {target: fp16, probe: true}
  verdict: unproven
- name: large queries and keys, with eager attention
  base: quantized/llama-bf16
  tensors:
    model.layers.1.self_attn.q_proj.weight: {times: 1000}
    model.layers.1.self_attn.k_proj.weight: {times: 1000}
  options: {target: fp16, probe: true, attention: eager}
  fires: {severity: error, module: model.layers.1.self_attn}
- name: large queries alone, with eager attention
  base: quantized/llama-bf16
  tensors: {model.layers.1.self_attn.q_proj.weight: {times: 1000}}
  options: {target: fp16, probe: true, attention: eager}
  verdict: unproven
