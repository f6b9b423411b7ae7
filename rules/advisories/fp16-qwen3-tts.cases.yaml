- name: under fp16
  config: {model_type: qwen3_tts, tts_model_size: "0b6"}
  tensors: {proj.weight: {shape: [4, 4]}}
  options: {target: fp16}
  fires: {severity: warning, evidence: advisory}
- name: under bf16
  config: {model_type: qwen3_tts, tts_model_size: "0b6"}
  tensors: {proj.weight: {shape: [4, 4]}}
  options: {target: bf16}
  verdict: unproven
- name: the 1.7B model
  config: {model_type: qwen3_tts, tts_model_size: "1b7"}
  tensors: {proj.weight: {shape: [4, 4]}}
  options: {target: fp16}
  verdict: unproven
