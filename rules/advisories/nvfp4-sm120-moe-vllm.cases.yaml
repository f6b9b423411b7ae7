- name: vLLM 0.17
  base: quantized/modelopt-nvfp4-moe
  options: {gpu: sm120, engine: vllm@0.17.1}
  fires: {severity: warning}
- name: vLLM 0.19
  base: quantized/modelopt-nvfp4-moe
  options: {gpu: sm120, engine: vllm@0.19.0}
  verdict: unproven
