- name: a residual stream at 50,000
  base: quantized/llama-bf16
  tensors: {model.embed_tokens.weight: {set: {":,21": 50000}}}
  options: {target: fp16, probe: true}
  fires: {severity: warning, channel: 21}
- name: a residual stream at 40,000
  base: quantized/llama-bf16
  tensors: {model.embed_tokens.weight: {set: {":,21": 40000}}}
  options: {target: fp16, probe: true}
  verdict: unproven
