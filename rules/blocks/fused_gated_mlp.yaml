summary: A gated MLP whose gate and up projections are the two halves of one matrix
options:
  module: "{layer}mlp"
  gate_up: $module.gate_up_proj
  down: $module.down_proj
  size: =intermediate_size
  outputs: =hidden_size
  activation: =hidden_act
  needs_bias: false
  from: normed
  as: branch
flow:
  - {affine: $gate_up, outputs: =2 * $size, needs_bias: $needs_bias, from: $from}
  - split: [gate, up]
  - {activation: $activation, from: gate, as: gate}
  - {multiply: [gate, up], held_by: $module, as: gate_times_up}
  - {affine: $down, outputs: $outputs, needs_bias: $needs_bias, as: $as}
