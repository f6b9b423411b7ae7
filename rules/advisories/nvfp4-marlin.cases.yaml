- name: an A100
  base: quantized/ct-nvfp4
  options: {gpu: a100, engine: vllm}
  fires: {severity: note}
- name: a B200
  base: quantized/ct-nvfp4
  options: {gpu: b200, engine: vllm}
  verdict: unproven
- name: vLLM 0.18
  base: quantized/ct-nvfp4
  options: {gpu: a100, engine: vllm@0.18.1}
  fires: {severity: warning}
- name: vLLM 0.19
  base: quantized/ct-nvfp4
  options: {gpu: a100, engine: vllm@0.19.0}
  verdict: unproven
