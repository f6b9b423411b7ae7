id: vae-decoder
summary: The decoder of diffusers' AutoencoderKL, as Stable Diffusion, SDXL, SD3 and Flux.1 have it
explanation: |
  It is run on what the encoder makes of each image in float32. Making an image from a prompt uses only this half, so
  its overflows are reported apart from the encoder's.
part: the decoder
model_types: [AutoencoderKL]
stock_code_only: true
exact: true
# Either half shows that both should be there.
match: ["{prefix}encoder.conv_in", "{prefix}decoder.conv_in"]

defaults:
  out_channels: 3
  latent_channels: 4
  block_out_channels: [64]
  up_block_types: [UpDecoderBlock2D]
  layers_per_block: 1
  norm_num_groups: 32
  act_fn: silu
  mid_block_add_attention: true
  use_post_quant_conv: true
  # Pipelines apply it, and the VAE does not.
  scaling_factor: 0.18215
settings:
  blocks: =len(block_out_channels)
  first_width: =block_out_channels[-1]
  width: =block_out_channels[-1 - layer]
  width_before: =block_out_channels[-max(layer, 1)]
unsupported_if:
  - up_block_types != ['UpDecoderBlock2D'] * blocks
  - layers_per_block not in (1, 2, 3, 4)
  - act_fn not in ('silu', 'swish', 'mish', 'gelu', 'relu')
config_keys: []

flow:
  - latents: =latent_channels
  - convolution: "{prefix}post_quant_conv"
    when: =use_post_quant_conv
    outputs: =latent_channels
    kernel: 1
    needs_bias: true
  - {convolution: "{prefix}decoder.conv_in", outputs: =first_width, kernel: 3, padding: 1, needs_bias: true, as: stream}
  - {use: vae_middle, module: "{prefix}decoder.mid_block", width: =first_width}
  - each_layer: "{prefix}decoder.up_blocks.{n}"
    count: =blocks
    flow:
      - {use: vae_resnet, module: "{layer}resnets.0", inputs: =width_before, outputs: =width}
      - {use: vae_resnet, module: "{layer}resnets.1", inputs: =width, outputs: =width}
      - if: =layers_per_block > 1
        flow: [{use: vae_resnet, module: "{layer}resnets.2", inputs: =width, outputs: =width}]
      - if: =layers_per_block > 2
        flow: [{use: vae_resnet, module: "{layer}resnets.3", inputs: =width, outputs: =width}]
      - if: =layers_per_block > 3
        flow: [{use: vae_resnet, module: "{layer}resnets.4", inputs: =width, outputs: =width}]
      - if: =layer < blocks - 1
        flow:
          - {upsample: 2, held_by: "{layer}upsamplers.0"}
          - {convolution: "{layer}upsamplers.0.conv", outputs: =width, kernel: 3, padding: 1, needs_bias: true, as: stream}
  - {group_norm: "{prefix}decoder.conv_norm_out", groups: =norm_num_groups, epsilon: 1.0e-6}
  - activation: silu
  - {convolution: "{prefix}decoder.conv_out", outputs: =out_channels, kernel: 3, padding: 1, needs_bias: true, final: true}
