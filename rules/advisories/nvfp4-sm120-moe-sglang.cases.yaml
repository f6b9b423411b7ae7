- name: as reported
  base: quantized/modelopt-nvfp4-moe
  options: {gpu: RTX PRO 6000, engine: sglang@0.5.9}
  fires: {severity: warning}
- name: no GPU given
  base: quantized/modelopt-nvfp4-moe
  options: {engine: sglang@0.5.9}
  fires: {severity: note}
- name: a B200
  base: quantized/modelopt-nvfp4-moe
  options: {gpu: b200, engine: sglang@0.5.9}
  verdict: unproven
- name: a dense model
  base: quantized/ct-nvfp4
  options: {gpu: sm120, engine: sglang@0.5.9}
  verdict: warn
