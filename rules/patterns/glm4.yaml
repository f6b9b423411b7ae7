id: glm4
summary: GLM-4, dense and MoE, which includes GLM-4.5, 4.6 and 4.7
explanation: |
  These are built like Llama, but rotate only a part of each head. The model_type glm4 also normalizes the output
  of each branch, which bounds its residual stream. The MoE models route as DeepSeek-V3 does, with logits in fp32.

  The draft layer for speculative decoding, which is stored after the last layer, is bounded and run too.
stock_code_only: true
exact: true
match: ["{prefix}layers.{n}.input_layernorm", "{prefix}layers.{n}.post_attention_layernorm"]
# MLX stores the experts in a layout of its own.
unless: ["{prefix}layers.{n}.mlp.switch_mlp.gate_proj"]

families:
  glm: {}
  glm4: {norms_branches: true}
  glm4_moe:
    num_attention_heads: 96
    num_key_value_heads: 8
    head_dim: null
    attention_bias: false
    rms_norm_eps: 1e-5
    has_qk_norms: =use_qk_norm
    interleaves_rope: false
    has_experts: true

config_keys:
  [num_hidden_layers, intermediate_size, use_qk_norm, n_routed_experts, moe_intermediate_size, n_group, topk_group,
   vision_config]
defaults:
  hidden_size: 4096
  num_attention_heads: 32
  num_key_value_heads: 2
  head_dim: 128
  attention_bias: true
  hidden_act: silu
  rms_norm_eps: 1.5625e-7
  rope_theta: 10000
  partial_rotary_factor: 0.5
  first_k_dense_replace: 1
  n_shared_experts: 1
  num_experts_per_tok: 8
  norm_topk_prob: true
  routed_scaling_factor: 1
settings:
  # What a family's code does. Its row above says where it differs.
  norms_branches: false
  has_qk_norms: false
  interleaves_rope: true
  has_experts: false

  head_size: =head_dim or hidden_size // num_attention_heads
  query_size: =num_attention_heads * head_size
  key_size: =(num_key_value_heads or num_attention_heads) * head_size

blocks:
  layer:
    flow:
      - {rms_norm: "{layer}input_layernorm", epsilon: =rms_norm_eps, from: residual, as: normed}
      - {use: qkv, needs_bias: =attention_bias}
      - {use: qk_norms, when: =has_qk_norms}
      - {use: rotary_attention, share: =partial_rotary_factor or 1, interleaved: =interleaves_rope}
      - {affine: "{layer}self_attn.o_proj", outputs: =hidden_size}
      - {rms_norm: "{layer}post_self_attn_layernorm", when: =norms_branches, epsilon: =rms_norm_eps, as: branch}
      - {add: [residual, branch], as: residual_after_attention}

      - {rms_norm: "{layer}post_attention_layernorm", epsilon: =rms_norm_eps, as: normed}
      - if: =has_experts and layer >= first_k_dense_replace
        flow:
          - use: deepseek_mixture
        else:
          - if_present: ["{layer}mlp.gate_proj", "{layer}mlp.up_proj"]
            flow: [{use: gated_mlp}]
            else: [{use: fused_gated_mlp}]
      - {rms_norm: "{layer}post_mlp_layernorm", when: =norms_branches, epsilon: =rms_norm_eps, as: branch}
      - {add: [residual_after_attention, branch], as: residual}

flow:
  - {embedding: "{prefix}embed_tokens", outputs: =hidden_size, replaced_if: [vision_config], as: residual}
  - {features: residual, held_by: "{prefix}embed_tokens", when: =vision_config, as: residual}
  - each_layer: "{prefix}layers.{n}"
    count: =num_hidden_layers
    flow: [{use: layer}]
  - {rms_norm: "{prefix}norm", epsilon: =rms_norm_eps, from: residual, as: normed}
  - use: decoder_heads

draft:
  - if: =has_experts
    flow: [{use: deepseek_draft, layer: {use: layer}}]
