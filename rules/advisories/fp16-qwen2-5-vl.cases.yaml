- name: under fp16
  config: {model_type: qwen2_5_vl, vision_config: {out_hidden_size: 2048}}
  tensors: {proj.weight: {shape: [4, 4]}}
  options: {target: fp16}
  fires: {severity: warning, evidence: advisory}
- name: under bf16
  config: {model_type: qwen2_5_vl, vision_config: {out_hidden_size: 2048}}
  tensors: {proj.weight: {shape: [4, 4]}}
  options: {target: bf16}
  verdict: unproven
- name: the 7B model
  config: {model_type: qwen2_5_vl, vision_config: {out_hidden_size: 3584}}
  tensors: {proj.weight: {shape: [4, 4]}}
  options: {target: fp16}
  verdict: unproven
