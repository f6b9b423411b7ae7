- name: under fp16
  config: {model_type: mt5}
  tensors: {proj.weight: {shape: [4, 4]}}
  options: {target: fp16}
  fires: {severity: warning, evidence: advisory}
- name: under bf16
  config: {model_type: mt5}
  tensors: {proj.weight: {shape: [4, 4]}}
  options: {target: bf16}
  verdict: unproven
- name: BART
  config: {model_type: bart}
  tensors: {proj.weight: {shape: [4, 4]}}
  options: {target: fp16}
  verdict: unproven
- name: in transformers
  config: {model_type: t5}
  tensors: {proj.weight: {shape: [4, 4]}}
  options: {target: fp16, engine: transformers}
  verdict: unproven
