summary: The middle block of a VAE's half, on the value `stream`. Older checkpoints have other names for its attention
requires: [module, width]
flow:
  - {use: vae_resnet, module: $module.resnets.0, inputs: $width, outputs: $width}
  - if: =mid_block_add_attention
    flow:
      - {group_norm: $module.attentions.0.group_norm, groups: =norm_num_groups, epsilon: 1.0e-6, as: normed}
      - {affine: [$module.attentions.0.to_q, $module.attentions.0.query], outputs: $width, needs_bias: true}
      # Even diffusers' eager attention scales its scores before it holds them in fp16.
      - {scale: inverse_sqrt_width, in_fp32: true, held_by: $module.attentions.0, as: q}
      - affine: [$module.attentions.0.to_k, $module.attentions.0.key]
        outputs: $width
        needs_bias: true
        from: normed
        as: k
      - affine: [$module.attentions.0.to_v, $module.attentions.0.value]
        outputs: $width
        needs_bias: true
        from: normed
        as: v
      - {attention: [q, k, v], head_size: $width, score_scale: 1, causal: false, held_by: $module.attentions.0}
      - affine: [$module.attentions.0.to_out.0, $module.attentions.0.proj_attn]
        outputs: $width
        needs_bias: true
        as: branch
      - {add: [stream, branch], held_by: $module.attentions.0, as: stream}
  - {use: vae_resnet, module: $module.resnets.1, inputs: $width, outputs: $width}
