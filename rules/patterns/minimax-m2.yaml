id: minimax-m2
summary: MiniMax-M2 to M2.7
explanation: |
  These are built like Mixtral. They normalize the queries and the keys over all heads together, rotate only a part
  of each head, and route by sigmoid scores.
model_types: [minimax_m2]
stock_code_only: true
exact: true
match: ["{prefix}layers.{n}.input_layernorm", "{prefix}layers.{n}.post_attention_layernorm"]
# MLX stores the experts in a layout of its own.
unless: ["{prefix}layers.{n}.block_sparse_moe.switch_mlp.gate_proj"]

config_keys:
  [hidden_size, num_hidden_layers, intermediate_size, num_local_experts, partial_rotary_factor, rotary_dim, use_qk_norm,
   qk_norm_type, scoring_func, use_routing_bias, shared_intermediate_size, sliding_window, vision_config]
defaults:
  num_attention_heads: 48
  num_key_value_heads: 8
  head_dim: 128
  hidden_act: silu
  rms_norm_eps: 1.0e-6
  rope_theta: 5000000
  num_experts_per_tok: 8
settings:
  key_size: =num_key_value_heads * head_dim
# transformers ignores these, but a repo's own code may not.
unsupported_if:
  - =scoring_func not in (None, "sigmoid")
  - =qk_norm_type not in (None, "per_layer")
  - =use_qk_norm == False or use_routing_bias == False
  - =shared_intermediate_size or sliding_window

flow:
  - {embedding: "{prefix}embed_tokens", outputs: =hidden_size, replaced_if: [vision_config], as: residual}
  - {features: residual, held_by: "{prefix}embed_tokens", when: =vision_config, as: residual}
  - each_layer: "{prefix}layers.{n}"
    count: =num_hidden_layers
    flow:
      - {rms_norm: "{layer}input_layernorm", epsilon: =rms_norm_eps, from: residual, as: normed}
      - {affine: "{layer}self_attn.q_proj", outputs: =num_attention_heads * head_dim}
      - {rms_norm: "{layer}self_attn.q_norm", when: =use_qk_norm != False, epsilon: =rms_norm_eps, as: q}
      - {affine: "{layer}self_attn.k_proj", outputs: =key_size, from: normed}
      - {rms_norm: "{layer}self_attn.k_norm", when: =use_qk_norm != False, epsilon: =rms_norm_eps, as: k}
      - {affine: "{layer}self_attn.v_proj", outputs: =key_size, from: normed, as: v}
      - use: rotary_attention
        head_size: =head_dim
        share: =partial_rotary_factor or (rotary_dim or head_dim) / head_dim
      - {affine: "{layer}self_attn.o_proj", outputs: =hidden_size, as: branch}
      - {add: [residual, branch], as: residual_after_attention}

      - {rms_norm: "{layer}post_attention_layernorm", epsilon: =rms_norm_eps, as: normed}
      - {affine: ["{layer}block_sparse_moe.gate", "{layer}mlp.gate"], outputs: =num_local_experts, as: router_logits}
      - if_present: "{layer}mlp.gate"
        flow:
          - &route
            route: [normed, router_logits]
            scoring: sigmoid
            choice_bias: "{layer}mlp.e_score_correction_bias"
            top: =num_experts_per_tok
            as: routed
        else:
          - {<<: *route, choice_bias: "{layer}block_sparse_moe.e_score_correction_bias"}
      - use: experts
        size: =intermediate_size
        gate: ["{layer}block_sparse_moe.experts.{expert}.w1", "{layer}mlp.experts.{expert}.gate_proj"]
        up: ["{layer}block_sparse_moe.experts.{expert}.w3", "{layer}mlp.experts.{expert}.up_proj"]
        down: ["{layer}block_sparse_moe.experts.{expert}.w2", "{layer}mlp.experts.{expert}.down_proj",
               "{layer}mlp.experts.down_proj"]
      - {add: [residual_after_attention, branch], as: residual}
  - {rms_norm: "{prefix}norm", epsilon: =rms_norm_eps, from: residual, as: normed}
  - use: decoder_heads
