summary: A gated MLP for each expert that a route chose, stacked or stored apart, and their weighted sum
options:
  module: "{layer}mlp.experts"
  gate: "$module.{expert}.gate_proj"
  up: "$module.{expert}.up_proj"
  down: [$module.down_proj, "$module.{expert}.down_proj"]
  size: =moe_intermediate_size
  outputs: =hidden_size
  activation: =hidden_act
  from: routed
  as: branch
flow:
  - if_present: [$module.gate_up_proj, $module.down_proj]
    flow:
      - {affine: $module.gate_up_proj, outputs: =2 * $size, from: $from}
      - split: [gate, up]
    else:
      - {affine: $gate, outputs: $size, from: $from, as: gate}
      - {affine: $up, outputs: $size, from: $from, as: up}
  - {activation: $activation, from: gate, as: gate}
  - {multiply: [gate, up], as: expert_gate_times_up}
  - {affine: $down, outputs: $outputs, as: expert_outputs}
  - {mix: [expert_outputs, $from], as: $as}
