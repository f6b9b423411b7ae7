- name: biases near 7 in bf16
  base: quantized/qwen3moe-bf16
  config: &unknown {model_type: synthetic, architectures: [SyntheticForCausalLM]}
  tensors:
    model.layers.0.mlp.gate.e_score_correction_bias: &rounded {shape: [4], dtype: BF16, fill: 7.0, set: {"1": 6.97}}
    model.layers.1.mlp.gate.e_score_correction_bias: *rounded
  fires: {severity: warning, outcome: stored, count: 2, tensor: model.layers.0.mlp.gate.e_score_correction_bias}
- name: biases near 1 in bf16
  base: quantized/qwen3moe-bf16
  config: *unknown
  tensors:
    model.layers.0.mlp.gate.e_score_correction_bias: &small {shape: [4], dtype: BF16, fill: 1.0, set: {"1": 0.97}}
    model.layers.1.mlp.gate.e_score_correction_bias: *small
  verdict: unproven
- name: one value in fp32
  base: quantized/qwen3moe-bf16
  config: *unknown
  tensors:
    model.layers.0.mlp.gate.e_score_correction_bias: &collapsed {shape: [4], dtype: F32, fill: 7.0}
    model.layers.1.mlp.gate.e_score_correction_bias: *collapsed
  fires: {severity: warning, outcome: collapsed, tensor: model.layers.0.mlp.gate.e_score_correction_bias}
