- name: under fp16
  config: {model_type: qwen2}
  tensors: {proj.weight: {shape: [4, 4]}}
  options: {target: fp16}
  fires: {severity: note, evidence: advisory}
- name: under bf16
  config: {model_type: qwen2}
  tensors: {proj.weight: {shape: [4, 4]}}
  options: {target: bf16}
  verdict: unproven
- name: Qwen3
  config: {model_type: qwen3}
  tensors: {proj.weight: {shape: [4, 4]}}
  options: {target: fp16}
  verdict: unproven
- name: with eager attention
  config: {model_type: qwen2}
  tensors: {proj.weight: {shape: [4, 4]}}
  options: {target: fp16, attention: eager}
  fires: {severity: warning}
- name: with fused attention
  config: {model_type: qwen2}
  tensors: {proj.weight: {shape: [4, 4]}}
  options: {target: fp16, attention: fused}
  verdict: unproven
- name: in an engine that always fuses attention
  config: {model_type: qwen2}
  tensors: {proj.weight: {shape: [4, 4]}}
  options: {target: fp16, engine: vllm}
  verdict: unproven
