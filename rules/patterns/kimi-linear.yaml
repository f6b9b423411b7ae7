id: kimi-linear
summary: Kimi Linear
explanation: |
  Most layers use the gated delta rule with a decay for each channel, and the others use latent attention without
  positions. The delta rule keeps a state that can grow with the length of the input, so its output has no bound. That
  site stays unproven until --deep measures it. The norm that follows it gives the later sites a bound again.

  Kimi K3 has the same model_type and other arithmetic, which transformers does not implement. It is not run.
stock_code_only: true
exact: true
model_types: [kimi_linear]
match: ["{prefix}layers.{n}.input_layernorm", "{prefix}layers.{n}.post_attention_layernorm"]
# The first is MLX's own layout, and the second is how transformers holds the model in memory.
unless: ["{prefix}layers.{n}.mlp.switch_mlp.gate_proj", "{prefix}layers.{n}.self_attn.conv1d"]

config_keys:
  [hidden_size, num_hidden_layers, intermediate_size, moe_intermediate_size, q_lora_rank, layer_types, mlp_layer_types,
   linear_attn_config, num_experts, num_local_experts, num_experts_per_token, num_shared_experts, num_expert_group,
   moe_renormalize, moe_router_activation_func, moe_layer_freq, use_grouped_topk, mla_use_nope, mla_use_output_gate,
   attn_res_block_size, routed_expert_hidden_size, dsa_config, vision_config]
defaults:
  num_attention_heads: 32
  kv_lora_rank: 512
  qk_rope_head_dim: 64
  qk_nope_head_dim: 128
  v_head_dim: 128
  linear_head_dim: 128
  linear_num_heads: 32
  linear_conv_kernel_dim: 4
  hidden_act: silu
  rms_norm_eps: 1e-5
  first_k_dense_replace: 1
  n_shared_experts: 1
  num_experts_per_tok: 8
  n_group: 1
  topk_group: 1
  norm_topk_prob: true
  routed_scaling_factor: 2.446
settings:
  # The releases count layers from 1.
  is_linear: >-
    =layer_types[layer] == "linear_attention" if layer_types else layer + 1 in linear_attn_config["kda_layers"]
  is_sparse: =mlp_layer_types[layer] == "sparse" if mlp_layer_types else layer >= first_k_dense_replace
  head_size: =qk_nope_head_dim + qk_rope_head_dim
  linear_heads: =get(linear_attn_config, "num_heads") or linear_num_heads
  linear_head_size: =get(linear_attn_config, "head_dim") or linear_head_dim
  linear_size: =linear_heads * linear_head_size
  shared_experts: =n_shared_experts if num_shared_experts is None else num_shared_experts
  has_full_rank_gate: =get(linear_attn_config, "use_full_rank_gate")
# vLLM reads these, and transformers does not.
unsupported_if:
  - =has_full_rank_gate
  - =get(linear_attn_config, "gate_lower_bound") is not None
  - =attn_res_block_size or routed_expert_hidden_size or mla_use_output_gate or dsa_config
  - =mla_use_nope == False
  - =moe_router_activation_func not in (None, "sigmoid")
  - =moe_layer_freq not in (None, 1)
  - =use_grouped_topk == False and (num_expert_group or n_group) > 1
  - =hidden_act != "silu"

blocks:
  convolved_projection:
    requires: [linear, convolution, as]
    flow:
      - {affine: $linear, outputs: =linear_size, from: normed}
      - convolve: $convolution
        size: =get(linear_attn_config, "short_conv_kernel_size") or linear_conv_kernel_dim
      - {activation: silu, held_by: "{layer}self_attn", as: $as}

  linear_attention:
    options: {module: "{layer}self_attn"}
    flow:
      - {use: convolved_projection, linear: $module.q_proj, convolution: $module.q_conv1d, as: q}
      - {use: convolved_projection, linear: $module.k_proj, convolution: $module.k_conv1d, as: k}
      - {use: convolved_projection, linear: $module.v_proj, convolution: $module.v_conv1d, as: v}
      - {affine: $module.f_a_proj, outputs: =linear_head_size, from: normed}
      - {affine: $module.f_b_proj, outputs: =linear_size, as: decay}
      - {affine: $module.b_proj, outputs: =linear_heads, from: normed, as: update}
      - delta_rule: [q, k, v, decay, update]
        decay_rate: $module.A_log
        decay_bias: $module.dt_bias
        head_size: =linear_head_size
        held_by: $module
      - rms_norm: $module.o_norm
        size: =linear_head_size
        epsilon: =rms_norm_eps
        engine_epsilon: 1e-5
        engines: [vllm]
        as: recalled
      - if: =has_full_rank_gate
        flow: [{affine: $module.g_proj, outputs: =linear_size, from: normed}]
        else:
          - {affine: $module.g_a_proj, outputs: =linear_head_size, from: normed}
          - {affine: $module.g_b_proj, outputs: =linear_size}
      - {activation: sigmoid, held_by: $module.o_norm, as: gate}
      - {multiply: [recalled, gate], held_by: $module.o_norm, as: gated_output}
      - {affine: $module.o_proj, outputs: =hidden_size, as: branch}

  latent_attention:
    options: {module: "{layer}self_attn"}
    flow:
      - if: =q_lora_rank
        flow:
          - {affine: $module.q_a_proj, outputs: =q_lora_rank}
          # transformers gives these two norms a fixed epsilon, and the other engines give them the config's.
          - &inner_norm
            {rms_norm: $module.q_a_layernorm, epsilon: 1e-6, engine_epsilon: =rms_norm_eps, engines: [vllm, sglang]}
          - {affine: $module.q_b_proj, outputs: =num_attention_heads * head_size, as: q}
        else:
          - {affine: $module.q_proj, outputs: =num_attention_heads * head_size, as: q}
      - {affine: $module.kv_a_proj_with_mqa, outputs: =kv_lora_rank + qk_rope_head_dim, from: normed}
      - {split: [short_kv, shared_k], sizes: "=[kv_lora_rank, qk_rope_head_dim]"}
      - {<<: *inner_norm, rms_norm: $module.kv_a_layernorm, from: short_kv}
      - {affine: $module.kv_b_proj, outputs: =num_attention_heads * (qk_nope_head_dim + v_head_dim)}
      - {split: [own_k, v], sizes: "=[qk_nope_head_dim, v_head_dim]"}
      - {join: [own_k, shared_k], sizes: "=[qk_nope_head_dim, qk_rope_head_dim]", held_by: $module, as: k}
      - {attention: [q, k, v], head_size: =head_size, held_by: $module}
      - {affine: $module.o_proj, outputs: =hidden_size, as: branch}

  mixture:
    options: {module: "{layer}block_sparse_moe", experts: $module.experts}
    flow:
      - {affine: $module.gate, outputs: =num_experts or num_local_experts, in_fp32: true, as: router_logits}
      - route: [normed, router_logits]
        scoring: sigmoid
        choice_bias: $module.gate.e_score_correction_bias
        top: =num_experts_per_token or num_experts_per_tok
        groups: =num_expert_group or n_group
        top_groups: =topk_group or 1
        normalize: =norm_topk_prob if moe_renormalize is None else moe_renormalize
        factor: =routed_scaling_factor
        as: routed
      - use: experts
        module: $experts
        gate: "$experts.{expert}.w1"
        up: "$experts.{expert}.w3"
        down: [$experts.down_proj, "$experts.{expert}.w2"]
      - if: =shared_experts
        flow:
          - use: gated_mlp
            module: $module.shared_experts
            size: =shared_experts * moe_intermediate_size
            product: shared_gate_times_up
            as: shared
          - {add: [branch, shared], held_by: $module, as: branch}

flow:
  - {embedding: "{prefix}embed_tokens", outputs: =hidden_size, replaced_if: [vision_config], as: residual}
  - each_layer: "{prefix}layers.{n}"
    count: =num_hidden_layers
    flow:
      - {rms_norm: "{layer}input_layernorm", epsilon: =rms_norm_eps, from: residual, as: normed}
      - if: =is_linear
        flow: [{use: linear_attention}]
        else: [{use: latent_attention}]
      - {add: [residual, branch], as: residual_after_attention}

      - {rms_norm: "{layer}post_attention_layernorm", epsilon: =rms_norm_eps, as: normed}
      - if: =is_sparse
        flow: [{use: mixture}]
        else:
          # When transformers saves the model, it gives a dense MLP the name of a mixture.
          - if_present: "{layer}block_sparse_moe.down_proj"
            flow: [{use: gated_mlp, module: "{layer}block_sparse_moe"}]
            else: [{use: gated_mlp}]
      - {add: [residual_after_attention, branch], as: residual}
  - {rms_norm: "{prefix}norm", epsilon: =rms_norm_eps, from: residual, as: normed}
  - use: decoder_heads
