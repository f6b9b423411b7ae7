summary: down(activation(gate(x)) * up(x))
options:
  module: "{layer}mlp"
  gate: $module.gate_proj
  up: $module.up_proj
  down: $module.down_proj
  size: =intermediate_size
  outputs: =hidden_size
  activation: =hidden_act
  needs_bias: false
  # The name and the module under which the product is reported.
  product: gate_times_up
  held_by: $module
  from: normed
  as: branch
flow:
  - {affine: $gate, outputs: $size, needs_bias: $needs_bias, from: $from, as: gate}
  - {affine: $up, outputs: $size, needs_bias: $needs_bias, from: $from, as: up}
  - {activation: $activation, from: gate, as: gate}
  - {multiply: [gate, up], held_by: $held_by, as: $product}
  - {affine: $down, outputs: $outputs, needs_bias: $needs_bias, as: $as}
