- name: under fp16
  config: {model_type: gemma3, text_config: {model_type: gemma3_text}}
  tensors: {proj.weight: {shape: [4, 4]}}
  options: {target: fp16}
  fires: {severity: warning, evidence: advisory}
- name: under bf16
  config: {model_type: gemma3, text_config: {model_type: gemma3_text}}
  tensors: {proj.weight: {shape: [4, 4]}}
  options: {target: bf16}
  verdict: unproven
- name: Gemma 4
  config: {model_type: gemma4}
  tensors: {proj.weight: {shape: [4, 4]}}
  options: {target: fp16}
  verdict: unproven
