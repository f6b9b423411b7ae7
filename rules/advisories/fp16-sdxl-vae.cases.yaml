- name: under fp16
  config: {_class_name: AutoencoderKL, scaling_factor: 0.13025}
  tensors: {proj.weight: {shape: [4, 4]}}
  options: {target: fp16}
  fires: {severity: warning, evidence: advisory}
- name: under bf16
  config: {_class_name: AutoencoderKL, scaling_factor: 0.13025}
  tensors: {proj.weight: {shape: [4, 4]}}
  options: {target: bf16}
  verdict: unproven
- name: a VAE retrained for fp16
  config: {_class_name: AutoencoderKL, scaling_factor: 0.13025, force_upcast: false}
  tensors: {proj.weight: {shape: [4, 4]}}
  options: {target: fp16}
  verdict: unproven
- name: one in which the run finds no overflow
  base: tiny-vae
  options: {target: fp16}
  fires: {severity: note, evidence: advisory}
- name: one that is not run
  base: tiny-vae
  options: {target: fp16, run: false}
  fires: {severity: warning, evidence: advisory}
