- name: a B200
  base: quantized/modelopt-nvfp4-moe
  options: {gpu: b200, engine: vllm}
  fires: {severity: note}
- name: an H100
  base: quantized/modelopt-nvfp4-moe
  options: {gpu: h100, engine: vllm}
  verdict: unproven
