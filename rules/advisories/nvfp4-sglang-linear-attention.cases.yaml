- name: SGLang 0.5.10
  base: quantized/ct-nvfp4
  config: {model_type: qwen3_5_text, quantization_config: {ignore: [lm_head, "re:.*linear_attn.*"]}}
  tensors: {"model.layers.0.linear_attn.in_proj_qkv.weight": {shape: [128, 128]}}
  options: {engine: sglang@0.5.10}
  fires: {severity: warning}
- name: SGLang 0.5.11
  base: quantized/ct-nvfp4
  config: {model_type: qwen3_5_text, quantization_config: {ignore: [lm_head, "re:.*linear_attn.*"]}}
  tensors: {"model.layers.0.linear_attn.in_proj_qkv.weight": {shape: [128, 128]}}
  options: {engine: sglang@0.5.11}
  verdict: unproven
