- name: a DGX Spark
  base: quantized/modelopt-nvfp4-moe
  options: {gpu: dgx spark, engine: vllm}
  fires: {severity: note}
- name: a B200
  base: quantized/modelopt-nvfp4-moe
  options: {gpu: b200, engine: vllm}
  verdict: unproven
