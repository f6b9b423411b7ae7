summary: The three projections of attention, as the values q, k and v
options:
  module: "{layer}self_attn"
  query_size: =query_size
  key_size: =key_size
  value_size: $key_size
  needs_bias: false
  from: normed
flow:
  - {affine: $module.q_proj, outputs: $query_size, needs_bias: $needs_bias, from: $from, as: q}
  - {affine: $module.k_proj, outputs: $key_size, needs_bias: $needs_bias, from: $from, as: k}
  - {affine: $module.v_proj, outputs: $value_size, needs_bias: $needs_bias, from: $from, as: v}
