summary: A ResnetBlock2D of diffusers, as a VAE has it. It adds to the value `stream`, and leaves the sum under that name
requires: [module, inputs, outputs]
flow:
  - {group_norm: $module.norm1, groups: =norm_num_groups, epsilon: 1.0e-6, from: stream}
  - activation: =act_fn
  - {convolution: $module.conv1, outputs: $outputs, kernel: 3, padding: 1, needs_bias: true}
  - {group_norm: $module.norm2, groups: =norm_num_groups, epsilon: 1.0e-6}
  - activation: =act_fn
  - {convolution: $module.conv2, outputs: $outputs, kernel: 3, padding: 1, needs_bias: true, as: branch}
  - convolution: $module.conv_shortcut
    when: =$inputs != $outputs
    outputs: $outputs
    kernel: 1
    needs_bias: true
    from: stream
    as: stream
  - {add: [stream, branch], held_by: $module, as: stream}
