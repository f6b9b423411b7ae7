- name: a LoRA with biases on vLLM
  base: quantized/llama-bf16
  adapter:
    config: {r: 4, target_modules: [q_proj], layers_to_transform: [0], bias: all}
    tensors:
      model.layers.0.self_attn.q_proj.lora_A.weight: {shape: [4, 128]}
      model.layers.0.self_attn.q_proj.lora_B.weight: {shape: [128, 4]}
  options: {engine: vllm}
  fires: {severity: warning, outcome: refused}
- name: rsLoRA on SGLang
  base: quantized/llama-bf16
  adapter:
    config: {r: 4, target_modules: [q_proj], layers_to_transform: [0], use_rslora: true}
    tensors:
      model.layers.0.self_attn.q_proj.lora_A.weight: {shape: [4, 128]}
      model.layers.0.self_attn.q_proj.lora_B.weight: {shape: [128, 4]}
  options: {engine: sglang}
  fires: {severity: warning, outcome: scale, count: 1}
- name: rsLoRA on vLLM
  base: quantized/llama-bf16
  adapter:
    config: {r: 4, target_modules: [q_proj], layers_to_transform: [0], use_rslora: true}
    tensors:
      model.layers.0.self_attn.q_proj.lora_A.weight: {shape: [4, 128]}
      model.layers.0.self_attn.q_proj.lora_B.weight: {shape: [128, 4]}
  options: {engine: vllm}
  verdict: unproven
