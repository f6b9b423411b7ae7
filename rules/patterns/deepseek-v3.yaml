id: deepseek-v3
summary: DeepSeek-V2, V3, R1 and V3.2, Kimi K2 and K2.5, GLM-5 and GLM-4.7-Flash
explanation: |
  These models share one design. Attention expands its keys and values from a short normalized vector, and most
  layers have routed experts and a shared one. The router computes in fp32, so its logits cannot overflow fp16.

  DeepSeek-V3.2 and GLM-5 add an indexer, which picks the index_topk tokens that attention may see. Its layers are
  checked too. Inputs are cut to that many tokens, so the indexer's choice changes nothing in a run.

  The draft layer for speculative decoding, which is stored after the last layer, is bounded and run too.
stock_code_only: true
exact: true
match: ["{prefix}layers.{n}.input_layernorm", "{prefix}layers.{n}.post_attention_layernorm"]
# MLX stores the experts in a layout of its own.
unless: ["{prefix}layers.{n}.mlp.switch_mlp.gate_proj"]

families:
  deepseek_v2:
    num_attention_heads: 32
    first_k_dense_replace: 0
    n_shared_experts: 2
    n_group: 1
    topk_group: 1
    norm_topk_prob: false
    routed_scaling_factor: 1
    topk_method: greedy
    routes_by_softmax: true
    # transformers ignores these keys, and vLLM does not.
    unsupported_if:
      - =norm_topk_prob
      - =topk_method == "greedy" and (topk_group or 1) < (n_group or 1)
      - =not rope_interleave
      # Only transformers reads this.
      - =mlp_bias
  deepseek_v3: {}
  deepseek_v32: {is_indexed: true}
  kimi_k2: {}
  glm_moe_dsa:
    <<: &glm {qk_nope_head_dim: 192, v_head_dim: 256, rms_norm_eps: 1e-5, n_group: 1, topk_group: 1}
    num_attention_heads: 64
    q_lora_rank: 2048
    is_indexed: true
    shares_indexers: true
    interleaves_index_rope: true
  glm4_moe_lite:
    <<: *glm
    num_attention_heads: 20
    q_lora_rank: 768
    first_k_dense_replace: 1
    num_experts_per_tok: 4
    routed_scaling_factor: 1.8

config_keys:
  [hidden_size, num_hidden_layers, intermediate_size, rope_scaling, rope_parameters, partial_rotary_factor,
   n_routed_experts, moe_intermediate_size, mlp_layer_types, moe_layer_freq, scoring_func, index_n_heads,
   indexer_types, index_topk_pattern, vision_config, attention_bias, mlp_bias]
defaults:
  num_attention_heads: 128
  q_lora_rank: 1536
  kv_lora_rank: 512
  qk_rope_head_dim: 64
  qk_nope_head_dim: 128
  v_head_dim: 128
  hidden_act: silu
  rms_norm_eps: 1e-6
  rope_theta: 10000
  rope_interleave: true
  first_k_dense_replace: 3
  n_shared_experts: 1
  num_experts_per_tok: 8
  n_group: 8
  topk_group: 4
  norm_topk_prob: true
  routed_scaling_factor: 2.5
  topk_method: noaux_tc
  index_topk: 2048
  index_head_dim: 128
  index_topk_freq: 1
  index_skip_topk_offset: 2
settings:
  # What a family's code does. Its row above says where it differs.
  routes_by_softmax: false
  is_indexed: false
  # Whether some layers can reuse the choice of an earlier layer's indexer, as in GLM-5.2.
  shares_indexers: false
  interleaves_index_rope: false

  # What follows from that and the config.
  chooses_anew: >-
    =indexer_types[layer] != "shared" if indexer_types
    else index_topk_pattern[layer] not in ("S", "shared") if index_topk_pattern
    else max(layer - index_skip_topk_offset + 1, 0) % max(index_topk_freq or 1, 1) == 0
  has_indexer: =is_indexed and (not shares_indexers or chooses_anew)
  head_size: =qk_nope_head_dim + qk_rope_head_dim
  query_size: =num_attention_heads * head_size
  rope: =rope_scaling or rope_parameters
  # YaRN also sharpens the softmax, by the square of this.
  mscale: >-
    =1 if get(rope, "rope_type", get(rope, "type", "default")) == "default" or not get(rope, "mscale_all_dim")
    else 1 + 0.1 * rope["mscale_all_dim"] * log(max(rope["factor"], 1))
  is_sparse: >-
    =mlp_layer_types[layer] == "sparse" if mlp_layer_types
    else layer >= first_k_dense_replace and layer % (moe_layer_freq or 1) == 0
# Engines disagree on these: transformers ignores most of them, and vLLM does not.
unsupported_if:
  - =scoring_func not in (None, "softmax" if routes_by_softmax else "sigmoid")
  - =topk_method not in (["greedy", "group_limited_greedy"] if routes_by_softmax else ["noaux_tc"])
  - =moe_layer_freq not in (None, 1)
  - =is_indexed and not rope_interleave
  - =get(rope, "partial_rotary_factor", partial_rotary_factor) not in (None, 1)
longest_input: =index_topk if is_indexed else None

blocks:
  inner_norm:
    summary: transformers gives these norms a fixed epsilon, and the other engines give them the config's
    requires: [module]
    options: {from: null, as: null}
    flow:
      - {rms_norm: $module, epsilon: 1e-6, engine_epsilon: =rms_norm_eps, engines: [vllm, sglang], from: $from, as: $as}

  indexer:
    flow:
      - {affine: "{layer}self_attn.indexer.wq_b", outputs: =index_n_heads * index_head_dim, from: short_q, as: index_q}
      - {affine: "{layer}self_attn.indexer.wk", outputs: =index_head_dim, from: normed}
      - {layer_norm: "{layer}self_attn.indexer.k_norm", epsilon: 1e-6, as: index_k}
      - &rotate_index
        rope: index_q
        head_size: =index_head_dim
        share: =qk_rope_head_dim / index_head_dim
        theta: =rope_theta
        interleaved: =interleaves_index_rope
        held_by: "{layer}self_attn.indexer"
        as: rotated_index_q
      - {<<: *rotate_index, rope: index_k, as: rotated_index_k}
      - {affine: "{layer}self_attn.indexer.weights_proj", outputs: =index_n_heads, in_fp32: true, from: normed}

  latent_attention:
    requires: [has_indexer]
    flow:
      - if: =q_lora_rank
        flow:
          - {affine: "{layer}self_attn.q_a_proj", outputs: =q_lora_rank, needs_bias: =attention_bias}
          - {use: inner_norm, module: "{layer}self_attn.q_a_layernorm", as: short_q}
          - {affine: "{layer}self_attn.q_b_proj", outputs: =query_size, as: q}
        else:
          - {affine: "{layer}self_attn.q_proj", outputs: =query_size, as: q}
      - affine: "{layer}self_attn.kv_a_proj_with_mqa"
        outputs: =kv_lora_rank + qk_rope_head_dim
        needs_bias: =attention_bias
        from: normed
      - {split: [short_kv, shared_k], sizes: "=[kv_lora_rank, qk_rope_head_dim]"}
      - {use: inner_norm, module: "{layer}self_attn.kv_a_layernorm", from: short_kv}
      - {affine: "{layer}self_attn.kv_b_proj", outputs: =num_attention_heads * (qk_nope_head_dim + v_head_dim)}
      - {split: [own_k, v], sizes: "=[qk_nope_head_dim, v_head_dim]"}
      - &rotate
        rope: q
        head_size: =head_size
        last: =qk_rope_head_dim
        theta: =rope_theta
        interleaved: =rope_interleave
        held_by: "{layer}self_attn"
        as: rotated_q
      - {<<: *rotate, rope: shared_k, head_size: =qk_rope_head_dim, as: rotated_k}
      - {join: [own_k, rotated_k], sizes: "=[qk_nope_head_dim, qk_rope_head_dim]", held_by: "{layer}self_attn", as: k}
      - if: $has_indexer
        flow:
          - use: indexer
      - attention: [rotated_q, k, v]
        head_size: =head_size
        score_scale: =mscale * mscale / sqrt(head_size)
        held_by: "{layer}self_attn"
      - {affine: "{layer}self_attn.o_proj", outputs: =hidden_size, needs_bias: =attention_bias, as: branch}

  layer:
    options: {has_indexer: =has_indexer, is_sparse: =is_sparse}
    flow:
      - {rms_norm: "{layer}input_layernorm", epsilon: =rms_norm_eps, from: residual, as: normed}
      - {use: latent_attention, has_indexer: $has_indexer}
      - {add: [residual, branch], as: residual_after_attention}

      - {rms_norm: "{layer}post_attention_layernorm", epsilon: =rms_norm_eps, as: normed}
      - if: $is_sparse
        flow:
          # The other methods have no bias, and its absence must not be reported.
          - if: =topk_method == "noaux_tc"
            flow: [{use: deepseek_mixture}]
            else: [{use: deepseek_mixture, choice_bias: null, scoring: softmax, group_best: 1}]
        else:
          - use: gated_mlp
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
  # The config's lists for each layer end before it. vLLM gives it an indexer of its own, even where others share one.
  - use: deepseek_draft
    layer: {use: layer, has_indexer: =is_indexed, is_sparse: =layer >= first_k_dense_replace}
