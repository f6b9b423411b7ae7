- name: zero points of 8 under the format that stores 7
  base: quantized/gptq
  tensors: &eights {"*.qzeros": {fill: -2004318072}}  # 0x88888888
  fires: {severity: warning, outcome: shifted, count: 14}
- name: the same, in an engine that ignores them
  base: quantized/gptq
  tensors: *eights
  options: {engine: vllm@0.35.0}
  fires: {severity: note}
- name: the same, in a version that has a kernel which reads them
  base: quantized/gptq
  tensors: *eights
  options: {engine: vllm@0.19.0}
  fires: {severity: warning}
- name: the same, under the format that stores 8
  base: quantized/gptq
  config: {quantization_config: {checkpoint_format: gptq_v2}}
  tensors: *eights
  verdict: unproven
- name: zero points of 7 under the format that stores 8
  base: quantized/gptq
  config: {quantization_config: {checkpoint_format: gptq_v2}}
  fires: {outcome: shifted}
- name: varied zero points under a symmetric config
  base: quantized/gptq
  tensors: &varied {model.layers.1.mlp.down_proj.qzeros: {fill: 2021161080}}  # 0x78787878
  options: {engine: vllm@0.35.0}
  fires: {severity: warning, outcome: asymmetric, count: 1}
- name: the same, where the config makes that module asymmetric
  base: quantized/gptq
  config: {quantization_config: {dynamic: {".*1.mlp.down_proj": {sym: false}}}}
  tensors: *varied
  verdict: unproven
