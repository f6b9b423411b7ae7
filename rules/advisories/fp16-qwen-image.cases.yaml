- name: under fp16
  config: {_class_name: QwenImageTransformer2DModel}
  tensors: {proj.weight: {shape: [4, 4]}}
  options: {target: fp16}
  fires: {severity: warning, evidence: advisory}
- name: under bf16
  config: {_class_name: QwenImageTransformer2DModel}
  tensors: {proj.weight: {shape: [4, 4]}}
  options: {target: bf16}
  verdict: unproven
- name: its VAE
  config: {_class_name: AutoencoderKLQwenImage}
  tensors: {proj.weight: {shape: [4, 4]}}
  options: {target: fp16}
  verdict: unproven
