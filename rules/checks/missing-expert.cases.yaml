- name: fewer experts than the config says
  config: {num_experts: 3}
  tensors: &two
    layers.0.mlp.experts.0.w1.weight: {shape: [8, 8]}
    layers.0.mlp.experts.1.w1.weight: {shape: [8, 8]}
  fires: {severity: error, module: layers.0.mlp.experts.2}
- name: more experts than the config says
  config: {num_experts: 1}
  tensors: *two
  fires: {severity: warning, module: layers.0.mlp.experts.1}
- name: a gap, with no count in the config
  config: {model_type: synthetic}
  tensors: {<<: *two, layers.0.mlp.experts.3.w1.weight: {shape: [8, 8]}}
  fires: {severity: error, module: layers.0.mlp.experts.2}
- name: one rank's share of stacked experts
  config: {num_local_experts: 4}
  tensors:
    layers.0.mlp.experts.down_proj: {shape: [2, 8, 8]}
  fires: {severity: error, module: layers.0.mlp.experts.down_proj}
- name: a router with no experts
  config: {num_experts: 2}
  tensors:
    layers.0.mlp.gate.weight: {shape: [2, 8]}
  fires: {severity: error, module: layers.0.mlp.experts}
- name: all experts
  config: {num_experts: 2, dtype: bfloat16}
  tensors: *two
  verdict: unproven
