summary: down(activation(up(x))), with no gate
requires: [up, down]
options:
  size: =intermediate_size
  outputs: =hidden_size
  activation: =hidden_act
  needs_bias: false
  from: normed
  as: branch
flow:
  - {affine: $up, outputs: $size, needs_bias: $needs_bias, from: $from}
  - activation: $activation
  - {affine: $down, outputs: $outputs, needs_bias: $needs_bias, as: $as}
