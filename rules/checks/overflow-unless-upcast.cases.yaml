- name: an SDXL VAE that is alone
  base: tiny-vae
  tensors: {decoder.conv_out.weight: {set: {1: 60000}}}
  options: {target: fp16}
  fires: {severity: warning, evidence: reproduced, module: decoder.conv_out, channel: 1}
- name: one that the user keeps in fp32
  base: tiny-vae
  tensors: {decoder.conv_out.weight: {set: {1: 60000}}}
  options: {target: fp16, deep: true, keep_fp32: ["*"]}
  verdict: pass
- name: one that does not ask for fp32
  base: tiny-vae
  config: {force_upcast: false}
  tensors: {decoder.conv_out.weight: {set: {1: 60000}}}
  options: {target: fp16}
  verdict: fail
