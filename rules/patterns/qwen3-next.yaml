id: qwen3-next
summary: Qwen3-Next, and the text model of Qwen3.5 and Qwen3.6, dense and MoE
explanation: |
  Most layers use linear attention by the gated delta rule, and the others use softmax attention with an output gate.
  The delta rule keeps a state that can grow with the length of the input, so its output has no bound. That site
  stays unproven until --deep measures it. The norm that follows it gives the later sites a bound again.

  The draft layer for speculative decoding, under mtp, is bounded and run too.
stock_code_only: true
exact: true
match: ["{prefix}layers.{n}.input_layernorm", "{prefix}layers.{n}.post_attention_layernorm"]
# The first marks the draft layers. The second is MLX's own layout for the experts.
unless: ["{prefix}pre_fc_norm_hidden", "{prefix}layers.{n}.mlp.switch_mlp.gate_proj"]

families:
  qwen3_next:
    num_experts_per_tok: 10
    fuses_projections: true
    is_sparse: =is_sparse_by_config
    normalizes_routing: =norm_topk_prob
  qwen3_5_text: {num_key_value_heads: 4}
  qwen3_5_moe_text: {is_sparse: true}

config_keys:
  [hidden_size, num_hidden_layers, intermediate_size, layer_types, attn_output_gate, output_gate_type, num_experts,
   moe_intermediate_size, shared_expert_intermediate_size, mlp_only_layers, decoder_sparse_step, vision_config,
   rope_scaling, rope_parameters]
defaults:
  num_attention_heads: 16
  num_key_value_heads: 2
  head_dim: 256
  hidden_act: silu
  rms_norm_eps: 1.0e-6
  rope_theta: 10000
  partial_rotary_factor: 0.25
  full_attention_interval: 4
  linear_key_head_dim: 128
  linear_value_head_dim: 128
  linear_num_key_heads: 16
  linear_num_value_heads: 32
  num_experts_per_tok: 8
  norm_topk_prob: true
settings:
  # What a family's code does. Its row above says where it differs.
  fuses_projections: false
  is_sparse: false
  normalizes_routing: true

  # What follows from that and the config.
  is_linear: =layer_types[layer] == "linear_attention" if layer_types else (layer + 1) % full_attention_interval
  linear_keys: =linear_num_key_heads * linear_key_head_dim
  linear_values: =linear_num_value_heads * linear_value_head_dim
  # Fused projections are grouped by key head. Each has this many value heads, of this size together.
  group: =linear_num_value_heads // linear_num_key_heads
  group_values: =group * linear_value_head_dim
  head_size: =head_dim
  key_size: =num_key_value_heads * head_size
  is_sparse_by_config: >-
    =num_experts != 0 and layer not in (mlp_only_layers or []) and (layer + 1) % (decoder_sparse_step or 1) == 0
# vLLM reads these, and transformers does not.
unsupported_if:
  - =attn_output_gate == False
  - =output_gate_type not in (None, "silu", "swish")

blocks:
  linear_attention:
    options: {module: "{layer}linear_attn"}
    flow:
      - if: =fuses_projections
        flow:
          - {affine: $module.in_proj_qkvz, outputs: =2 * (linear_keys + linear_values)}
          - {split: [q, k, v, z], sizes: "=[linear_key_head_dim, linear_key_head_dim, group_values, group_values]"}
          - {affine: $module.in_proj_ba, outputs: =2 * linear_num_value_heads, from: normed}
          - {split: [b, a], sizes: "=[group, group]"}
          - {join: [q, k, v], held_by: $module}
        else:
          - {affine: $module.in_proj_z, outputs: =linear_values, as: z}
          - {affine: $module.in_proj_b, outputs: =linear_num_value_heads, from: normed, as: b}
          - {affine: $module.in_proj_a, outputs: =linear_num_value_heads, from: normed, as: a}
          - {affine: $module.in_proj_qkv, outputs: =2 * linear_keys + linear_values, from: normed}
      - convolve: $module.conv1d
      - {activation: =hidden_act, held_by: $module}
      - {split: [q, k, v], sizes: "=[linear_keys, linear_keys, linear_values]", held_by: $module}
      - delta_rule: [q, k, v, a, b]
        decay_rate: $module.A_log
        decay_bias: $module.dt_bias
        head_size: =linear_key_head_dim
        held_by: $module
      - {rms_norm: $module.norm, size: =linear_value_head_dim, epsilon: =rms_norm_eps, as: recalled}
      - {activation: silu, held_by: $module.norm, from: z, as: gate}
      - {multiply: [recalled, gate], held_by: $module.norm, as: gated_output}
      - {affine: $module.out_proj, outputs: =hidden_size, as: branch}

  gated_attention:
    options: {module: "{layer}self_attn"}
    flow:
      - {affine: $module.q_proj, outputs: =2 * num_attention_heads * head_size}
      - {split: [q, gate], sizes: "=[head_size, head_size]", held_by: $module}
      - {affine: $module.k_proj, outputs: =key_size, from: normed, as: k}
      - {affine: $module.v_proj, outputs: =key_size, from: normed, as: v}
      - {use: qk_norms, gain_offset: 1}
      # For text, the three position axes of Qwen3.5's multimodal RoPE are equal, so it is ordinary RoPE.
      - use: rotary_attention
        share: =partial_rotary_factor or 1
        sections: =get(stated("rope_scaling", "rope_parameters"), "mrope_section", [11, 11, 10])
        sections_alternate: true
        as: attended
      - {activation: sigmoid, held_by: $module, from: gate, as: gate}
      - {multiply: [attended, gate], held_by: $module, as: gated_output}
      - {affine: $module.o_proj, outputs: =hidden_size, as: branch}

  mixture:
    flow:
      - {affine: "{layer}mlp.gate", outputs: =num_experts, as: router_logits}
      - {route: [normed, router_logits], top: =num_experts_per_tok, normalize: =normalizes_routing, as: routed}
      - use: experts
      - if: =shared_expert_intermediate_size != 0
        flow:
          - {affine: "{layer}mlp.shared_expert_gate", from: normed}
          - {activation: sigmoid, as: share}
          - use: gated_mlp
            module: "{layer}mlp.shared_expert"
            size: =shared_expert_intermediate_size
            product: shared_gate_times_up
            as: shared
          - {multiply: [shared, share], held_by: "{layer}mlp", as: weighted_shared_expert}
          - {add: [branch, weighted_shared_expert], held_by: "{layer}mlp", as: branch}

  layer:
    options: {is_linear: =is_linear}
    flow:
      - {rms_norm: "{layer}input_layernorm", gain_offset: 1, epsilon: =rms_norm_eps, from: residual, as: normed}
      - if: $is_linear
        flow: [{use: linear_attention}]
        else: [{use: gated_attention}]
      - {add: [residual, branch], as: residual_after_attention}

      - {rms_norm: "{layer}post_attention_layernorm", gain_offset: 1, epsilon: =rms_norm_eps, as: normed}
      - if: =is_sparse
        flow: [{use: mixture}]
        else: [{use: gated_mlp}]
      - {add: [residual_after_attention, branch], as: residual}

flow:
  - {embedding: "{prefix}embed_tokens", outputs: =hidden_size, replaced_if: [vision_config], as: residual}
  - {features: residual, held_by: "{prefix}embed_tokens", when: =vision_config, as: residual}
  - each_layer: "{prefix}layers.{n}"
    count: =num_hidden_layers
    flow: [{use: layer}]
  - {rms_norm: "{prefix}norm", gain_offset: 1, epsilon: =rms_norm_eps, from: residual, as: normed}
  - use: decoder_heads

draft:
  - if_present: [mtp.fc, mtp.pre_fc_norm_embedding]
    flow:
      - use: draft_input
        embedding: "{prefix}embed_tokens"
        embedding_norm: mtp.pre_fc_norm_embedding
        hidden_norm: mtp.pre_fc_norm_hidden
        projection: mtp.fc
        held_by: mtp
        gain_offset: 1
      - {each_layer: "mtp.layers.{n}", only: 0, flow: [{use: layer, is_linear: false}]}
      - {rms_norm: mtp.norm, gain_offset: 1, epsilon: =rms_norm_eps, from: residual}
      - {affine: "{outer}lm_head", tied_to: "{prefix}embed_tokens", predicts: next_token, final: true}
