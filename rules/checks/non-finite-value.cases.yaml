- name: one NaN
  tensors: {proj.weight: {shape: [8, 4], set: {"5,1": .nan}}}
  fires: {severity: error, module: proj, channel: 5, count: 1}
- name: Inf in a LoRA adapter
  tensors:
    q_proj.lora_A.weight: {shape: [2, 8], dtype: F16}
    q_proj.lora_B.weight: {shape: [8, 2], dtype: F16, set: {"3": .inf}}
  fires: {module: q_proj.lora_B, channel: 3, count: 2}
- name: a NaN code in an FP8 weight
  base: quantized/modelopt-fp8
  tensors: {model.layers.1.mlp.down_proj.weight: {set: {"7,0": .nan}}}
  fires: {module: model.layers.1.mlp.down_proj, channel: 7}
- name: NaN in a clamp limit
  tensors: {proj.input_max: {shape: [], fill: .nan}}
  fires: {severity: error}
- name: clamp limits and masks are infinite on purpose
  tensors:
    proj.input_min: {shape: [], fill: -.inf}
    proj.output_max: {shape: [], fill: .inf}
    h.0.attn.masked_bias: {shape: [], fill: -1e30}
    h.0.attn.bias: {shape: [1, 1, 4, 4], fill: -.inf}
    causal_mask: {shape: [4, 4], fill: -3e38}
  options: {target: fp16}
  verdict: unproven
- name: negative zero in E4M3
  base: quantized/modelopt-fp8
  tensors: {model.layers.1.mlp.down_proj.weight: {set: {"7,0": -0.0}}}
  verdict: unproven
