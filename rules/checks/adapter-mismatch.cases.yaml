- name: a LoRA that fits
  base: quantized/llama-bf16
  adapter:
    config: {r: 4, target_modules: [q_proj]}
    tensors:
      model.layers.0.self_attn.q_proj.lora_A.weight: {shape: [4, 128]}
      model.layers.0.self_attn.q_proj.lora_B.weight: {shape: [128, 4]}
      model.layers.1.self_attn.q_proj.lora_A.weight: {shape: [4, 128]}
      model.layers.1.self_attn.q_proj.lora_B.weight: {shape: [128, 4]}
  verdict: unproven
- name: a LoRA on the one layer that its config chooses
  base: quantized/llama-bf16
  adapter:
    config: {r: 4, target_modules: [q_proj], layers_to_transform: [1]}
    tensors:
      model.layers.1.self_attn.q_proj.lora_A.weight: {shape: [4, 128]}
      model.layers.1.self_attn.q_proj.lora_B.weight: {shape: [128, 4]}
  verdict: unproven
- name: made for a base with more layers
  base: quantized/llama-bf16
  adapter:
    config: {r: 4, target_modules: [q_proj]}
    tensors:
      model.layers.0.self_attn.q_proj.lora_A.weight: {shape: [4, 128]}
      model.layers.0.self_attn.q_proj.lora_B.weight: {shape: [128, 4]}
      model.layers.1.self_attn.q_proj.lora_A.weight: {shape: [4, 128]}
      model.layers.1.self_attn.q_proj.lora_B.weight: {shape: [128, 4]}
      model.layers.2.self_attn.q_proj.lora_A.weight: {shape: [4, 128]}
      model.layers.2.self_attn.q_proj.lora_B.weight: {shape: [128, 4]}
  fires: {severity: error, outcome: absent, count: 1}
- name: made for a base with fewer layers
  base: quantized/llama-bf16
  adapter:
    config: {r: 4, target_modules: [q_proj]}
    tensors:
      model.layers.0.self_attn.q_proj.lora_A.weight: {shape: [4, 128]}
      model.layers.0.self_attn.q_proj.lora_B.weight: {shape: [128, 4]}
  fires: {severity: error, outcome: left-out, count: 1}
- name: made for a wider base
  base: quantized/llama-bf16
  adapter:
    config: {r: 4, target_modules: [q_proj]}
    tensors:
      model.layers.0.self_attn.q_proj.lora_A.weight: {shape: [4, 256]}
      model.layers.0.self_attn.q_proj.lora_B.weight: {shape: [128, 4]}
      model.layers.1.self_attn.q_proj.lora_A.weight: {shape: [4, 256]}
      model.layers.1.self_attn.q_proj.lora_B.weight: {shape: [128, 4]}
  fires: {severity: error, outcome: shape, count: 2}
- name: another rank than the config's
  base: quantized/llama-bf16
  adapter:
    config: {r: 4, target_modules: [q_proj], rank_pattern: {1.self_attn.q_proj: 8}}
    tensors:
      model.layers.0.self_attn.q_proj.lora_A.weight: {shape: [4, 128]}
      model.layers.0.self_attn.q_proj.lora_B.weight: {shape: [128, 4]}
      model.layers.1.self_attn.q_proj.lora_A.weight: {shape: [4, 128]}
      model.layers.1.self_attn.q_proj.lora_B.weight: {shape: [128, 4]}
  fires: {severity: error, outcome: rank, count: 1}
- name: a module that the config does not target
  base: quantized/llama-bf16
  adapter:
    config: {r: 4, target_modules: [v_proj]}
    tensors:
      model.layers.0.self_attn.q_proj.lora_A.weight: {shape: [4, 128]}
      model.layers.0.self_attn.q_proj.lora_B.weight: {shape: [128, 4]}
      model.layers.1.self_attn.q_proj.lora_A.weight: {shape: [4, 128]}
      model.layers.1.self_attn.q_proj.lora_B.weight: {shape: [128, 4]}
  fires: {severity: error, outcome: untargeted, count: 2}
- name: DoRA with no magnitudes
  base: quantized/llama-bf16
  adapter:
    config: {r: 4, target_modules: [q_proj], use_dora: true}
    tensors:
      model.layers.0.self_attn.q_proj.lora_A.weight: {shape: [4, 128]}
      model.layers.0.self_attn.q_proj.lora_B.weight: {shape: [128, 4]}
      model.layers.1.self_attn.q_proj.lora_A.weight: {shape: [4, 128]}
      model.layers.1.self_attn.q_proj.lora_B.weight: {shape: [128, 4]}
  fires: {severity: error, outcome: no-magnitudes, count: 2}
- name: a saved norm of another width
  base: quantized/llama-bf16
  adapter:
    config: {r: 4, target_modules: [q_proj], modules_to_save: [model.norm]}
    tensors:
      model.layers.0.self_attn.q_proj.lora_A.weight: {shape: [4, 128]}
      model.layers.0.self_attn.q_proj.lora_B.weight: {shape: [128, 4]}
      model.layers.1.self_attn.q_proj.lora_A.weight: {shape: [4, 128]}
      model.layers.1.self_attn.q_proj.lora_B.weight: {shape: [128, 4]}
      model.norm.weight: {shape: [256], fill: 1}
  fires: {severity: error, outcome: saved-shape, count: 1}
- name: a module to save that was not saved
  base: quantized/llama-bf16
  adapter:
    config: {r: 4, target_modules: [q_proj], modules_to_save: [model.norm]}
    tensors:
      model.layers.0.self_attn.q_proj.lora_A.weight: {shape: [4, 128]}
      model.layers.0.self_attn.q_proj.lora_B.weight: {shape: [128, 4]}
      model.layers.1.self_attn.q_proj.lora_A.weight: {shape: [4, 128]}
      model.layers.1.self_attn.q_proj.lora_B.weight: {shape: [128, 4]}
  fires: {severity: error, outcome: unsaved, count: 1}
- name: a listed target with no LoRA in any layer
  base: quantized/llama-bf16
  adapter:
    config: {r: 4, target_modules: [q_proj, v_proj]}
    tensors:
      model.layers.0.self_attn.q_proj.lora_A.weight: {shape: [4, 128]}
      model.layers.0.self_attn.q_proj.lora_B.weight: {shape: [128, 4]}
      model.layers.1.self_attn.q_proj.lora_A.weight: {shape: [4, 128]}
      model.layers.1.self_attn.q_proj.lora_B.weight: {shape: [128, 4]}
  fires: {severity: warning, outcome: target-left-out, count: 2}
- name: a listed target that the base does not have
  base: quantized/llama-bf16
  adapter:
    config: {r: 4, target_modules: [q_proj, query_key_value]}
    tensors:
      model.layers.0.self_attn.q_proj.lora_A.weight: {shape: [4, 128]}
      model.layers.0.self_attn.q_proj.lora_B.weight: {shape: [128, 4]}
      model.layers.1.self_attn.q_proj.lora_A.weight: {shape: [4, 128]}
      model.layers.1.self_attn.q_proj.lora_B.weight: {shape: [128, 4]}
  verdict: unproven
- name: a classifier that was saved without its head
  base: quantized/llama-bf16
  adapter:
    config: {r: 4, target_modules: [q_proj], task_type: SEQ_CLS}
    tensors:
      model.layers.0.self_attn.q_proj.lora_A.weight: {shape: [4, 128]}
      model.layers.0.self_attn.q_proj.lora_B.weight: {shape: [128, 4]}
      model.layers.1.self_attn.q_proj.lora_A.weight: {shape: [4, 128]}
      model.layers.1.self_attn.q_proj.lora_B.weight: {shape: [128, 4]}
  fires: {severity: warning, outcome: no-head}
