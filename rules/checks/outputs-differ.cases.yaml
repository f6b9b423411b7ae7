- name: a head that is 100 times too large
  base: quantized/llama-bf16
  reference: quantized/llama-bf16
  tensors:
    lm_head.weight: {times: 100}
  options: {ignore: [weight-differs]}
  fires: {severity: error}
- name: an honest export
  base: quantized/ct-w4a16
  reference: quantized/llama-bf16
  options: {target: bf16}
  verdict: unproven
