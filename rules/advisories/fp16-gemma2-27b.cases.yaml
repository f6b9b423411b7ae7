- name: under fp16
  config: {model_type: gemma2, hidden_size: 4608}
  tensors: {proj.weight: {shape: [4, 4]}}
  options: {target: fp16}
  fires: {severity: warning, evidence: advisory}
- name: under bf16
  config: {model_type: gemma2, hidden_size: 4608}
  tensors: {proj.weight: {shape: [4, 4]}}
  options: {target: bf16}
  verdict: unproven
- name: Gemma 2 9B
  config: {model_type: gemma2, hidden_size: 3584}
  tensors: {proj.weight: {shape: [4, 4]}}
  options: {target: fp16}
  verdict: unproven
