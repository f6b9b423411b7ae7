summary: The mixer of Mamba-2, from the value normed to the value branch
requires: [heads, head_size, groups, state_size, kernel, has_biases, has_convolution_bias]
options:
  module: "{layer}mixer"
  activation: =hidden_act
  epsilon: =layer_norm_epsilon
flow:
  - affine: $module.in_proj
    outputs: =2 * ($heads * $head_size + $groups * $state_size) + $heads
    needs_bias: $has_biases
    from: normed
  - split: [gate, mixed, time_steps]
    sizes: =[$heads * $head_size, $heads * $head_size + 2 * $groups * $state_size, $heads]
    held_by: $module
  - {convolve: $module.conv1d, size: $kernel, needs_bias: $has_convolution_bias, from: mixed}
  - {activation: $activation, held_by: $module}
  - {split: [x, b, c], sizes: "=[$heads * $head_size, $groups * $state_size, $groups * $state_size]", held_by: $module}
  - selective_scan: [time_steps, x, b, c]
    decay_rate: $module.A_log
    step_bias: $module.dt_bias
    skip: $module.D
    state_size: $state_size
    held_by: $module
    as: scan_output
  - {activation: silu, held_by: $module.norm, from: gate, as: gate}
  - {multiply: [scan_output, gate], held_by: $module.norm, in_fp32: true, as: gated_output}
  - {rms_norm: $module.norm, groups: $groups, epsilon: $epsilon}
  - {affine: $module.out_proj, outputs: =hidden_size, needs_bias: $has_biases, as: branch}
