- name: fp16 on an A100
  base: quantized/modelopt-nvfp4
  options: {gpu: a100, engine: sglang, target: fp16}
  fires: {severity: warning}
- name: bf16 on an A100
  base: quantized/modelopt-nvfp4
  options: {gpu: a100, engine: sglang, target: bf16}
  verdict: unproven
- name: fp16 on a B200
  base: quantized/modelopt-nvfp4
  options: {gpu: b200, engine: sglang, target: fp16}
  verdict: unproven
