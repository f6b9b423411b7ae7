- name: an MI300X
  base: quantized/ct-fp8-block
  config: {model_type: deepseek_v4}
  options: {gpu: mi300x, engine: sglang@0.5.13}
  fires: {severity: warning}
- name: an MI355X
  base: quantized/ct-fp8-block
  config: {model_type: deepseek_v4}
  options: {gpu: mi355x, engine: sglang@0.5.13}
  verdict: unproven
- name: a version with the fix
  base: quantized/ct-fp8-block
  config: {model_type: deepseek_v4}
  options: {gpu: mi300x, engine: sglang@1.0.1}
  verdict: unproven
