- name: an export above the limit
  base: quantized/ct-nvfp4
  reference: quantized/llama-bf16
  options: {max_kl: 0.00001}
  fires: {severity: error, outcome: measured}
- name: an export under it
  base: quantized/ct-nvfp4
  reference: quantized/llama-bf16
  options: {max_kl: 0.5}
  verdict: unproven
- name: a format that would be above it
  base: quantized/llama-bf16
  options: {target: nvfp4, deep: true, max_kl: 0.00001}
  fires: {severity: error, outcome: predicted}
