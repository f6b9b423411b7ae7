id: nemotron-h
summary: Nemotron-H, and Nemotron 3 Nano, Super and Ultra
explanation: |
  Each layer has one branch: Mamba-2, attention without positions, an MLP with no gate, or a mixture of such MLPs.
  The scan keeps a state that can grow with the length of the input, so its output has no bound. That site stays
  unproven until --deep measures it. The norm that follows it gives the later sites a bound again.

  The draft layers for speculative decoding, under mtp, are neither bounded nor run.
stock_code_only: true
exact: true
model_types: [nemotron_h]
match: ["{prefix}layers.{n}.norm"]
# The first marks the draft layers. The second is MLX's own layout for the experts.
unless: ["{prefix}layers.{n}.eh_proj", "{prefix}layers.{n}.mixer.switch_mlp.fc1"]

config_keys:
  [hidden_size, layers_block_type, layer_types, hybrid_override_pattern, intermediate_size, num_key_value_heads,
   attention_head_dim, sliding_window, time_step_limit, mamba_dt_limit, mamba_n_groups, mamba_d_conv, mamba_conv_bias,
   n_routed_experts, moe_intermediate_size, moe_shared_expert_intermediate_size, moe_latent_size, block_configs]
defaults:
  num_attention_heads: 32
  head_dim: 128
  mlp_hidden_act: relu2
  mlp_bias: false
  layer_norm_epsilon: 1e-5
  mamba_num_heads: 128
  mamba_head_dim: 64
  mamba_hidden_act: silu
  n_groups: 8
  ssm_state_size: 128
  conv_kernel: 4
  use_bias: false
  use_conv_bias: true
  n_shared_experts: 1
  num_experts_per_tok: 2
  n_group: 1
  topk_group: 1
  norm_topk_prob: true
  routed_scaling_factor: 1
settings:
  # A list of words, or a string with a letter for each layer. It also overrides num_hidden_layers.
  kinds: =layers_block_type or layer_types or hybrid_override_pattern
  is_mamba: =kinds[layer] in ("M", "mamba", "linear_attention")
  is_attention: =kinds[layer] in ("*", "attention", "full_attention")
  is_sparse: =kinds[layer] in ("E", "moe")
  query_size: =num_attention_heads * head_dim
  key_size: =num_key_value_heads * head_dim
  time_step_limit: =mamba_dt_limit or time_step_limit
  # transformers writes Inf as an object. vLLM never limits the time step.
  limits_time_step: >-
    =time_step_limit and
    (time_step_limit[0] > 0 or get(time_step_limit[1], "__float__") != "Infinity" and time_step_limit[1] < 1e38)
# Engines disagree on these.
unsupported_if:
  - =limits_time_step
  - =sliding_window
  - =n_shared_experts != 1
  - =attention_head_dim not in (None, head_dim)
  - =block_configs

blocks:
  ungated_mlp:
    requires: [module, size]
    options: {as: branch}
    flow:
      - use: mlp
        up: $module.up_proj
        down: $module.down_proj
        size: $size
        activation: =mlp_hidden_act
        needs_bias: =mlp_bias
        as: $as

  mixture:
    options: {module: "{layer}mixer", experts: $module.experts}
    flow:
      - {affine: $module.gate, outputs: =n_routed_experts, in_fp32: true, as: router_logits}
      - affine: $module.fc1_latent_proj
        when: =moe_latent_size
        outputs: =moe_latent_size
        needs_bias: =mlp_bias
        from: normed
        as: latent
      - route: [latent, router_logits]
        scoring: sigmoid
        choice_bias: $module.gate.e_score_correction_bias
        top: =num_experts_per_tok
        groups: =n_group
        top_groups: =topk_group
        normalize: =norm_topk_prob
        factor: =routed_scaling_factor
        held_by: $module
        as: routed
      - {affine: ["$experts.{expert}.up_proj", $experts.up_proj], outputs: =moe_intermediate_size}
      - {activation: =mlp_hidden_act, held_by: $experts}
      - affine: ["$experts.{expert}.down_proj", $experts.down_proj]
        outputs: =moe_latent_size or hidden_size
        as: expert_outputs
      - {mix: [expert_outputs, routed], held_by: $experts}
      - {affine: $module.fc2_latent_proj, when: =moe_latent_size, outputs: =hidden_size, needs_bias: =mlp_bias, as: branch}
      - {use: ungated_mlp, module: $module.shared_experts, size: =moe_shared_expert_intermediate_size, as: shared}
      - {add: [branch, shared], held_by: $module, as: branch}

flow:
  - {embedding: "{prefix}embeddings", outputs: =hidden_size, as: residual}
  - each_layer: "{prefix}layers.{n}"
    count: =len(kinds)
    flow:
      - {rms_norm: "{layer}norm", epsilon: =layer_norm_epsilon, from: residual, as: normed}
      - if: =is_mamba
        flow:
          - use: mamba2
            heads: =mamba_num_heads
            head_size: =mamba_head_dim
            groups: =mamba_n_groups or n_groups
            state_size: =ssm_state_size
            kernel: =mamba_d_conv or conv_kernel
            has_biases: =use_bias
            has_convolution_bias: =use_conv_bias if mamba_conv_bias is None else mamba_conv_bias
            activation: =mamba_hidden_act
      - if: =is_attention
        flow:
          - {use: qkv, module: "{layer}mixer"}
          - {attention: [q, k, v], head_size: =head_dim, held_by: "{layer}mixer"}
          - {affine: "{layer}mixer.o_proj", outputs: =hidden_size, as: branch}
      - if: =is_sparse
        flow: [{use: mixture}]
      - if: =not (is_mamba or is_attention or is_sparse)
        flow: [{use: ungated_mlp, module: "{layer}mixer", size: =intermediate_size}]
      - {add: [residual, branch], as: residual}
  - {rms_norm: "{prefix}norm_f", epsilon: =layer_norm_epsilon, from: residual, as: normed}
  - {use: decoder_heads, embedding: "{prefix}embeddings"}
