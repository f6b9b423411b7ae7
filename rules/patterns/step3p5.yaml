id: step3p5
summary: Step-3.5-Flash, and the text model of Step-3.7
explanation: |
  Its norms multiply by 1 + weight, and a gate scales each head of attention. Layers with a window have more heads
  than the others, and some layers clamp both halves of their gated products.

  The draft layers for speculative decoding, which are stored after the last layer, are neither bounded nor run.
model_types: [step3p5, step3p7]
stock_code_only: true
exact: true
match: ["{prefix}layers.{n}.self_attn.g_proj"]
# MLX stores the experts in a layout of its own. Quantizers that store them apart have several.
unless:
  ["{prefix}layers.{n}.mlp.switch_mlp.gate_proj", "{prefix}layers.{n}.moe.experts.{expert}.gate_proj",
   "{prefix}layers.{n}.mlp.experts.{expert}.gate_proj", "{prefix}layers.{n}.mlp.experts.gate_up_proj"]

config_keys:
  [num_hidden_layers, intermediate_size, attention_bias, layer_types, sliding_window, num_sliding_attention_heads,
   attention_other_setting, query_pre_attn_scalar, rope_scaling, rope_parameters, partial_rotary_factors, yarn_only_types,
   use_rope_layers, mlp_layer_types, moe_layers_enum, moe_layer_freq, swiglu_limits, swiglu_limits_shared,
   norm_expert_weight, moe_router_activation, use_moe_router_bias, use_head_wise_attn_gate, is_causal, vision_config]
# The published configs have the second key of each pair, and transformers writes the first.
defaults:
  num_key_value_heads: 8
  num_attention_groups: =num_key_value_heads
  n_routed_experts: 288
  moe_num_experts: =n_routed_experts
  num_experts_per_tok: 8
  moe_top_k: =num_experts_per_tok
  share_expert_dim: 1280
  share_expert_dims: =share_expert_dim
  hidden_size: 4096
  num_attention_heads: 64
  head_dim: 128
  rms_norm_eps: 1e-5
  rope_theta: 1e4
  moe_intermediate_size: 1280
  moe_router_scaling_factor: 1
settings:
  head_size: =head_dim
  layer_type: =get(layer_types, layer, "full_attention")
  slides: =layer_type == "sliding_attention"
  heads: >-
    =num_sliding_attention_heads or get(attention_other_setting, "num_attention_heads", num_attention_heads)
    if slides else num_attention_heads
  layer_rope: =get(rope_parameters, layer_type, None if slides else rope_scaling)
  is_sparse: >-
    =mlp_layer_types[layer] == "sparse" if mlp_layer_types
    else layer in numbers(moe_layers_enum) if moe_layers_enum != None
    else get(moe_layer_freq, layer, layer >= 3)
  expert_limit: =get(swiglu_limits, layer) or None
  mlp_limit: =get(swiglu_limits_shared, layer) or None
# transformers and the engines disagree on these.
unsupported_if:
  - =rope_scaling and slides and layer_type in (yarn_only_types or [layer_type])
  - =rope_parameters and not get(rope_parameters, layer_type)
  - =not get(use_rope_layers, layer, True)
  - =query_pre_attn_scalar not in (None, head_dim)
  - =norm_expert_weight == False or use_moe_router_bias == False or use_head_wise_attn_gate == False
  - =moe_router_activation not in (None, "sigmoid")
  - =is_causal == False

blocks:
  norm:
    requires: [module, from]
    flow: [{rms_norm: $module, gain_offset: 1, epsilon: =rms_norm_eps, from: $from, as: normed}]

  clamped_mlp:
    requires: [module, size, limit]
    options: {held_by: $module, product: gate_times_up, from: normed, as: branch}
    flow:
      - {affine: $module.gate_proj, outputs: $size, from: $from, as: gate}
      - {affine: $module.up_proj, outputs: $size, from: $from, as: up}
      - {activation: silu, from: gate, as: gate}
      - if: $limit
        flow:
          # SiLU never gets to -1, and saying so makes the bound tighter.
          - {activation: linear, low: -1, high: $limit, from: gate, as: gate}
          - {activation: linear, low: =-$limit, high: $limit, from: up, as: up}
      - {multiply: [gate, up], held_by: $held_by, as: $product}
      - {affine: $module.down_proj, outputs: =hidden_size, as: $as}

  mixture:
    flow:
      - {affine: "{layer}moe.gate", outputs: =moe_num_experts, as: router_logits}
      - route: [normed, router_logits]
        scoring: sigmoid
        choice_bias: "{layer}moe.router_bias"
        top: =moe_top_k
        factor: =moe_router_scaling_factor
        as: routed
      - use: clamped_mlp
        module: "{layer}moe"
        size: =moe_intermediate_size
        limit: =expert_limit
        held_by: null
        product: expert_gate_times_up
        from: routed
        as: expert_outputs
      - {mix: [expert_outputs, routed], as: branch}
      - use: clamped_mlp
        module: "{layer}share_expert"
        size: =share_expert_dims
        limit: =mlp_limit
        product: shared_gate_times_up
        as: shared
      - {add: [branch, shared], as: branch}

flow:
  - {embedding: "{prefix}embed_tokens", outputs: =hidden_size, replaced_if: [vision_config], as: residual}
  - {features: residual, held_by: "{prefix}embed_tokens", when: =vision_config, as: residual}
  - each_layer: "{prefix}layers.{n}"
    count: =num_hidden_layers
    flow:
      - {use: norm, module: "{layer}input_layernorm", from: residual}
      - {use: qkv, query_size: =heads * head_dim, key_size: =num_attention_groups * head_dim, needs_bias: =attention_bias}
      - {use: qk_norms, gain_offset: 1}
      - use: rotary_attention
        parameters: =layer_rope
        theta: =get(rope_theta, layer, rope_theta)
        share: =get(partial_rotary_factors, layer, 1)
        window: =sliding_window if slides else None
        as: attended
      - {affine: "{layer}self_attn.g_proj", outputs: =heads, from: normed}
      - repeat: =head_dim
      - {activation: sigmoid, as: share}
      - {multiply: [share, attended], held_by: "{layer}self_attn", as: gated_heads}
      - {affine: "{layer}self_attn.o_proj", outputs: =hidden_size, as: branch}
      - {add: [residual, branch], as: residual_after_attention}

      - {use: norm, module: "{layer}post_attention_layernorm", from: residual_after_attention}
      - if: =is_sparse
        flow: [{use: mixture}]
        else: [{use: clamped_mlp, module: "{layer}mlp", size: =intermediate_size, limit: =mlp_limit}]
      - {add: [residual_after_attention, branch], as: residual}
  - {use: norm, module: "{prefix}norm", from: residual}
  - use: decoder_heads
