id: lfm2
summary: LFM2 and LFM2.5, dense and MoE
explanation: |
  Most layers use a short convolution between two gates, and the others use attention.
stock_code_only: true
exact: true
match: ["{prefix}layers.{n}.operator_norm", "{prefix}layers.{n}.ffn_norm"]
# MLX gives the MLPs of the mixture other names.
unless: ["{prefix}layers.{n}.feed_forward.switch_mlp.gate_proj"]

families:
  lfm2: {}
  lfm2_moe: {is_sparse: =layer >= num_dense_layers, mlp_size: =intermediate_size}

config_keys:
  [hidden_size, num_hidden_layers, intermediate_size, block_ff_dim, head_dim, layer_types, full_attn_idxs, num_experts,
   moe_intermediate_size]
defaults:
  num_attention_heads: 32
  num_key_value_heads: 8
  norm_eps: 1e-5
  rope_theta: 1000000
  conv_L_cache: 3
  conv_bias: false
  block_auto_adjust_ff_dim: true
  block_ffn_dim_multiplier: 1
  block_multiple_of: 256
  num_dense_layers: 2
  num_experts_per_tok: 4
  use_expert_bias: true
  norm_topk_prob: true
  routed_scaling_factor: 1
settings:
  is_sparse: false
  is_attention: >-
    =layer_types[layer] != "conv" if layer_types else full_attn_idxs is None or layer in full_attn_idxs
  head_size: =hidden_size // num_attention_heads
  query_size: =num_attention_heads * head_size
  key_size: =num_key_value_heads * head_size
  stated_size: =block_ff_dim or intermediate_size
  adjusted_size: =int(block_ffn_dim_multiplier * int(2 * stated_size / 3))
  mlp_size: >-
    =-(-adjusted_size // block_multiple_of) * block_multiple_of if block_auto_adjust_ff_dim else stated_size
# transformers reads this, and vLLM does not.
unsupported_if:
  - =head_dim and head_dim != head_size

blocks:
  short_convolution:
    options: {module: "{layer}conv"}
    flow:
      - {affine: $module.in_proj, outputs: =3 * hidden_size, needs_bias: =conv_bias}
      - {split: [input_gate, output_gate, x], held_by: $module}
      - {multiply: [input_gate, x], held_by: $module, as: gated_input}
      - {convolve: $module.conv, size: =conv_L_cache, needs_bias: =conv_bias, as: convolved}
      - {multiply: [output_gate, convolved], held_by: $module, as: gated_output}
      - {affine: $module.out_proj, outputs: =hidden_size, needs_bias: =conv_bias, as: branch}

  attention:
    options: {module: "{layer}self_attn"}
    flow:
      - use: qkv
      - {rms_norm: $module.q_layernorm, size: =head_size, epsilon: =norm_eps, from: q, as: q}
      - {rms_norm: $module.k_layernorm, size: =head_size, epsilon: =norm_eps, from: k, as: k}
      - use: rotary_attention
      - {affine: $module.out_proj, outputs: =hidden_size, as: branch}

  mixture:
    options: {module: "{layer}feed_forward", experts: $module.experts}
    flow:
      - {affine: $module.gate, outputs: =num_experts, as: router_logits}
      - &route
        route: [normed, router_logits]
        when: =not use_expert_bias
        scoring: sigmoid
        top: =num_experts_per_tok
        normalize: =norm_topk_prob
        factor: =routed_scaling_factor
        as: routed
      - {<<: *route, when: =use_expert_bias, choice_bias: $module.expert_bias}
      - use: experts
        module: $experts
        gate: "$experts.{expert}.w1"
        up: "$experts.{expert}.w3"
        down: [$experts.down_proj, "$experts.{expert}.w2"]
        activation: silu

flow:
  - {embedding: "{prefix}embed_tokens", outputs: =hidden_size, as: residual}
  - each_layer: "{prefix}layers.{n}"
    count: =num_hidden_layers
    flow:
      - {rms_norm: "{layer}operator_norm", epsilon: =norm_eps, from: residual, as: normed}
      - if: =is_attention
        flow: [{use: attention}]
        else: [{use: short_convolution}]
      - {add: [residual, branch], as: residual_after_attention}

      - {rms_norm: "{layer}ffn_norm", epsilon: =norm_eps, as: normed}
      - if: =is_sparse
        flow: [{use: mixture}]
        else:
          - use: gated_mlp
            module: "{layer}feed_forward"
            gate: "{layer}feed_forward.w1"
            up: "{layer}feed_forward.w3"
            down: "{layer}feed_forward.w2"
            size: =mlp_size
            activation: silu
      - {add: [residual_after_attention, branch], as: residual}
  - {rms_norm: "{prefix}embedding_norm", epsilon: =norm_eps, from: residual, as: normed}
  - use: decoder_heads
