- name: under fp16
  config: {model_type: glm4, hidden_size: 6144}
  tensors: {proj.weight: {shape: [4, 4]}}
  options: {target: fp16}
  fires: {severity: warning, evidence: advisory}
- name: under bf16
  config: {model_type: glm4, hidden_size: 6144}
  tensors: {proj.weight: {shape: [4, 4]}}
  options: {target: bf16}
  verdict: unproven
- name: GLM-4 9B
  config: {model_type: glm4, hidden_size: 4096}
  tensors: {proj.weight: {shape: [4, 4]}}
  options: {target: fp16}
  verdict: unproven
