# A larger gain makes the outputs of the layers after it large, while their global scales stay as they are.
- name: outputs that fit fp16, in SGLang on an A100
  base: quantized/modelopt-nvfp4
  tensors: &large {model.layers.1.post_attention_layernorm.weight: {fill: 100}}
  options: {engine: sglang, gpu: a100, target: fp16, select: marlin-overflow}
  fires: {severity: error, module: model.layers.1.mlp.down_proj}
- name: the same in vLLM, which applies the global scale first
  base: quantized/modelopt-nvfp4
  tensors: *large
  options: {engine: vllm@0.35.0, gpu: a100, target: fp16, select: marlin-overflow}
  verdict: unproven
