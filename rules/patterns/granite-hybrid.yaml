id: granite-hybrid
summary: Granite 4, with Mamba-2 or attention in each layer, dense and MoE
explanation: |
  The scan keeps a state that can grow with the length of the input, so its output has no bound. That site stays
  unproven until --deep measures it. The norm that follows it gives the later sites a bound again.
stock_code_only: true
exact: true
model_types: [granitemoehybrid]
match: ["{prefix}layers.{n}.input_layernorm", "{prefix}layers.{n}.post_attention_layernorm"]
# MLX gives a dense model's MLP a layout of its own.
unless: ["{prefix}layers.{n}.mlp.gate_proj"]

config_keys:
  [hidden_size, num_hidden_layers, intermediate_size, num_key_value_heads, head_dim, layer_types, layers_block_type,
   position_embedding_type, time_step_limit]
defaults:
  num_attention_heads: 32
  attention_bias: false
  hidden_act: silu
  rms_norm_eps: 1e-6
  rope_theta: 10000
  embedding_multiplier: 1
  residual_multiplier: 1
  attention_multiplier: 1
  logits_scaling: 1
  num_local_experts: 8
  num_experts_per_tok: 2
  shared_intermediate_size: 1024
  mamba_n_heads: 128
  mamba_n_groups: 1
  mamba_d_state: 256
  mamba_d_conv: 4
  mamba_expand: 2
  mamba_conv_bias: true
  mamba_proj_bias: false
settings:
  kinds: =layer_types or layers_block_type
  is_mamba: =not kinds or kinds[layer] in ("mamba", "linear_attention")
  head_size: =hidden_size // num_attention_heads
  query_size: =num_attention_heads * head_size
  key_size: =(num_key_value_heads or num_attention_heads) * head_size
  # transformers writes Inf as an object. vLLM never limits the time step.
  limits_time_step: >-
    =time_step_limit and
    (time_step_limit[0] > 0 or get(time_step_limit[1], "__float__") != "Infinity" and time_step_limit[1] < 1e38)
# Engines disagree on these.
unsupported_if:
  - =limits_time_step
  - =head_dim and head_dim != head_size

blocks:
  shared_mlp:
    requires: [as]
    flow:
      - use: fused_gated_mlp
        module: "{layer}shared_mlp"
        gate_up: "{layer}shared_mlp.input_linear"
        down: "{layer}shared_mlp.output_linear"
        size: =shared_intermediate_size
        as: $as

flow:
  - {embedding: "{prefix}embed_tokens", outputs: =hidden_size}
  - {scale: =embedding_multiplier, when: =embedding_multiplier != 1, as: residual}
  - each_layer: "{prefix}layers.{n}"
    count: =num_hidden_layers
    flow:
      - {rms_norm: "{layer}input_layernorm", epsilon: =rms_norm_eps, from: residual, as: normed}
      - if: =is_mamba
        flow:
          - use: mamba2
            module: "{layer}mamba"
            heads: =mamba_n_heads
            head_size: =mamba_expand * hidden_size // mamba_n_heads
            groups: =mamba_n_groups
            state_size: =mamba_d_state
            kernel: =mamba_d_conv
            has_biases: =mamba_proj_bias
            has_convolution_bias: =mamba_conv_bias
            epsilon: =rms_norm_eps
        else:
          - {use: qkv, needs_bias: =attention_bias}
          - {use: rotary_attention, rotates: =position_embedding_type == "rope", score_scale: =attention_multiplier}
          - {affine: "{layer}self_attn.o_proj", outputs: =hidden_size, needs_bias: =attention_bias, as: branch}
      - &damp {scale: =residual_multiplier, when: =residual_multiplier != 1, from: branch, as: branch}
      - {add: [residual, branch], as: residual_after_attention}

      - {rms_norm: "{layer}post_attention_layernorm", epsilon: =rms_norm_eps, as: normed}
      - if: =num_local_experts
        flow:
          - use: granite_mixture
          - if: =shared_intermediate_size
            flow:
              - {use: shared_mlp, as: shared}
              - {add: [branch, shared], as: branch}
        else: [{use: shared_mlp, as: branch}]
      - *damp
      - {add: [residual_after_attention, branch], as: residual}
  - {rms_norm: "{prefix}norm", epsilon: =rms_norm_eps, from: residual, as: normed}
  - use: decoder_heads
  - {scale: =1 / logits_scaling, when: =logits_scaling != 1, as: scaled_logits}
