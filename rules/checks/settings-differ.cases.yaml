- name: the export has another base for RoPE
  base: quantized/ct-fp8-dynamic
  reference: quantized/llama-bf16
  config: {rope_parameters: {rope_type: default, rope_theta: 500}}
  fires: {severity: warning, outcome: changed}
- name: an export as the tool wrote it
  base: quantized/modelopt-fp8
  reference: quantized/llama-bf16
  verdict: unproven
