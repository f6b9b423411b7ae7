- name: a channel at 300
  base: quantized/llama-bf16
  tensors: {model.embed_tokens.weight: {set: {":,3": 300}}}
  options: {target: fp16, probe: true, norms: fp16}
  fires: {severity: error, channel: 3}
- name: a channel at 240
  base: quantized/llama-bf16
  tensors: {model.embed_tokens.weight: {set: {":,3": 240}}}
  options: {target: fp16, probe: true, norms: fp16}
  fires: {severity: warning, channel: 3}
- name: a channel at 100
  base: quantized/llama-bf16
  tensors: {model.embed_tokens.weight: {set: {":,3": 100}}}
  options: {target: fp16, probe: true, norms: fp16}
  verdict: unproven
- name: a channel at 300, with norms in fp32
  base: quantized/llama-bf16
  tensors: {model.embed_tokens.weight: {set: {":,3": 300}}}
  options: {target: fp16, probe: true}
  verdict: unproven
