- name: a gain of 6000 at width 128
  base: quantized/llama-bf16
  tensors: {model.norm.weight: {set: {40: 6000}}}
  options: {target: fp16}
  fires: {severity: warning, module: model.norm, channel: 40}
- name: a gain of 5600
  base: quantized/llama-bf16
  tensors: {model.norm.weight: {set: {40: 5600}}}
  options: {target: fp16}
  verdict: unproven
