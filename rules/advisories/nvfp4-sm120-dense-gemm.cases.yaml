- name: SGLang 0.5.9
  base: quantized/ct-nvfp4
  options: {gpu: rtx 5090, engine: sglang@0.5.9}
  fires: {severity: warning}
- name: no version given
  base: quantized/ct-nvfp4
  options: {gpu: rtx 5090, engine: sglang}
  fires: {severity: note}
- name: SGLang 0.5.10
  base: quantized/ct-nvfp4
  options: {gpu: rtx 5090, engine: sglang@0.5.10}
  verdict: unproven
- name: FP8
  base: quantized/modelopt-fp8
  options: {gpu: rtx 5090, engine: sglang@0.5.9}
  verdict: unproven
