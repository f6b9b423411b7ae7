id: vae-encoder
summary: The encoder of diffusers' AutoencoderKL, as Stable Diffusion, SDXL, SD3 and Flux.1 have it
explanation: |
  A group norm has no bound that holds for images of every size, so little is proved. It is run on images, and the
  means of its latents go to the decoder.
part: the encoder
model_types: [AutoencoderKL]
stock_code_only: true
exact: true
# Either half shows that both should be there.
match: ["{prefix}encoder.conv_in", "{prefix}decoder.conv_in"]

defaults:
  in_channels: 3
  latent_channels: 4
  block_out_channels: [64]
  down_block_types: [DownEncoderBlock2D]
  layers_per_block: 1
  norm_num_groups: 32
  act_fn: silu
  mid_block_add_attention: true
  use_quant_conv: true
  # Pipelines apply it, and the VAE does not.
  scaling_factor: 0.18215
settings:
  blocks: =len(block_out_channels)
  width: =block_out_channels[layer]
  width_before: =block_out_channels[max(layer - 1, 0)]
  last_width: =block_out_channels[-1]
unsupported_if:
  - down_block_types != ['DownEncoderBlock2D'] * blocks
  - layers_per_block not in (1, 2, 3, 4)
  - act_fn not in ('silu', 'swish', 'mish', 'gelu', 'relu')
config_keys: []

flow:
  - picture: =in_channels
  - convolution: "{prefix}encoder.conv_in"
    outputs: =block_out_channels[0]
    kernel: 3
    padding: 1
    needs_bias: true
    as: stream
  - each_layer: "{prefix}encoder.down_blocks.{n}"
    count: =blocks
    flow:
      - {use: vae_resnet, module: "{layer}resnets.0", inputs: =width_before, outputs: =width}
      - if: =layers_per_block > 1
        flow: [{use: vae_resnet, module: "{layer}resnets.1", inputs: =width, outputs: =width}]
      - if: =layers_per_block > 2
        flow: [{use: vae_resnet, module: "{layer}resnets.2", inputs: =width, outputs: =width}]
      - if: =layers_per_block > 3
        flow: [{use: vae_resnet, module: "{layer}resnets.3", inputs: =width, outputs: =width}]
      - convolution: "{layer}downsamplers.0.conv"
        when: =layer < blocks - 1
        outputs: =width
        kernel: 3
        stride: 2
        padding_after: 1
        needs_bias: true
        as: stream
  - {use: vae_middle, module: "{prefix}encoder.mid_block", width: =last_width}
  - {group_norm: "{prefix}encoder.conv_norm_out", groups: =norm_num_groups, epsilon: 1.0e-6}
  - activation: silu
  - {convolution: "{prefix}encoder.conv_out", outputs: =2 * latent_channels, kernel: 3, padding: 1, needs_bias: true}
  - {convolution: "{prefix}quant_conv", when: =use_quant_conv, outputs: =2 * latent_channels, kernel: 1, needs_bias: true}
  # The log of the variance is clamped, so an Inf in it does no harm.
  - split: [latents, log_variance]
  - feed: latents
