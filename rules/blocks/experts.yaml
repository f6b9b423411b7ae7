summary: A gated MLP for each expert that a route chose, stacked or stored apart, and their weighted sum
options:
  module: "{layer}mlp.experts"
  # With any of these tensors, the gate and the up projection are the halves of gate_up.
  fused_if: [$module.gate_up_proj, $module.down_proj]
  gate_up: $module.gate_up_proj
  gate: "$module.{expert}.gate_proj"
  up: "$module.{expert}.up_proj"
  down: [$module.down_proj, "$module.{expert}.down_proj"]
  transposed: false
  size: =moe_intermediate_size
  outputs: =hidden_size
  activation: =hidden_act
  from: routed
  as: branch
flow:
  - if_present: $fused_if
    flow:
      - {affine: $gate_up, transposed: $transposed, outputs: =2 * $size, from: $from}
      - split: [gate, up]
    else:
      - {affine: $gate, outputs: $size, from: $from, as: gate}
      - {affine: $up, outputs: $size, from: $from, as: up}
  - {activation: $activation, from: gate, as: gate}
  - {multiply: [gate, up], as: expert_gate_times_up}
  - {affine: $down, transposed: $transposed, outputs: $outputs, as: expert_outputs}
  - {mix: [expert_outputs, $from], as: $as}
