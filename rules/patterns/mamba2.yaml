id: mamba2
summary: Mamba-2 and Codestral Mamba
explanation: |
  The scan keeps a state that can grow with the length of the input, so its output has no bound. That site stays
  unproven until --deep measures it. The norm that follows it gives the later sites a bound again.
stock_code_only: true
exact: true
model_types: [mamba2]
match: ["{prefix}layers.{n}.norm"]

config_keys: [hidden_size, num_hidden_layers, time_step_limit]
defaults:
  num_heads: 128
  head_dim: 64
  expand: 2
  n_groups: 8
  state_size: 128
  conv_kernel: 4
  use_bias: false
  use_conv_bias: true
  hidden_act: silu
  layer_norm_epsilon: 1e-5
settings:
  # transformers writes Inf as an object. vLLM never limits the time step.
  limits_time_step: >-
    =time_step_limit and
    (time_step_limit[0] > 0 or get(time_step_limit[1], "__float__") != "Infinity" and time_step_limit[1] < 1e38)
unsupported_if:
  - =limits_time_step
  # transformers refuses such a config.
  - =hidden_size and hidden_size * expand != num_heads * head_dim

flow:
  - {embedding: "{prefix}embeddings", outputs: =hidden_size, as: residual}
  - each_layer: "{prefix}layers.{n}"
    count: =num_hidden_layers
    flow:
      # Even with residual_in_fp32, the stream is cast to the model's dtype for this norm.
      - {rms_norm: "{layer}norm", epsilon: =layer_norm_epsilon, from: residual, as: normed}
      - use: mamba2
        heads: =num_heads
        head_size: =head_dim
        groups: =n_groups
        state_size: =state_size
        kernel: =conv_kernel
        has_biases: =use_bias
        has_convolution_bias: =use_conv_bias
      - {add: [residual, branch], as: residual}
  - {rms_norm: "{prefix}norm_f", epsilon: =layer_norm_epsilon, from: residual, as: normed}
  - {use: decoder_heads, embedding: "{prefix}embeddings"}
