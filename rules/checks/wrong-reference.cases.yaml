- name: a mixture of experts against a dense model
  base: quantized/ct-nvfp4-moe
  reference: quantized/llama-bf16
  fires: {severity: error, outcome: other-shapes}
- name: a mixture of experts against its source
  base: quantized/ct-nvfp4-moe
  reference: quantized/qwen3moe-bf16
  verdict: unproven
