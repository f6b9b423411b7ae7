- name: vLLM 0.28
  base: quantized/modelopt-nvfp4-moe
  config: &weights_only {quantization_config: {config_groups: {group_0: {input_activations: null}}}}
  tensors: {"*input_scale": null}
  options: {gpu: gb10, engine: vllm@0.28.0}
  fires: {severity: warning}
- name: vLLM 0.29
  base: quantized/modelopt-nvfp4-moe
  config: *weights_only
  tensors: {"*input_scale": null}
  options: {gpu: b200, engine: vllm@0.29.0}
  verdict: unproven
- name: an export with input scales
  base: quantized/modelopt-nvfp4-moe
  options: {gpu: b200, engine: vllm@0.28.0}
  verdict: unproven
