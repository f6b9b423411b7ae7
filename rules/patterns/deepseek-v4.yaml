id: deepseek-v4
summary: DeepSeek-V4 Flash and Pro
explanation: |
  The model keeps several residual streams, and gates decide how each branch reads and writes them. Attention has one
  head of keys, which are also its values. It sees a short window, and in most layers a summary of each earlier group of
  tokens. The first layers choose their experts by the token's id.

  An indexer picks the index_topk summaries that attention may see. Its layers are checked too. Inputs are cut to that
  many groups, so the indexer's choice changes nothing in a run.

  vLLM and SGLang keep this model's cache in an FP8 layout of their own by default. The run does not round that way, so
  the question of output stays open unless --kv-cache-dtype or --engine says that the cache is not FP8.

  The draft layer for speculative decoding, under mtp, is neither bounded nor run.
stock_code_only: true
exact: true
model_types: [deepseek_v4]
match: ["{prefix}layers.{n}.attn_norm", "{prefix}layers.{n}.ffn_norm"]
# MLX stores the experts in a layout of its own.
unless: ["{prefix}layers.{n}.ffn.switch_mlp.gate_proj"]

config_keys:
  [hidden_size, num_hidden_layers, moe_intermediate_size, n_routed_experts, q_lora_rank, o_lora_rank, index_n_heads,
   layer_types, mlp_layer_types, compress_ratios, compress_rates, compress_rate_csa, compress_rate_hca, rope_scaling,
   rope_parameters, partial_rotary_factor, qk_rope_head_dim, topk_method, mlp_bias, vision_n_layers]
defaults:
  num_attention_heads: 64
  head_dim: 512
  o_groups: 8
  sliding_window: 128
  rope_theta: 10000
  compress_rope_theta: 160000
  index_head_dim: 128
  index_topk: 512
  hc_mult: 4
  hc_sinkhorn_iters: 20
  hc_eps: 1e-6
  hidden_act: silu
  swiglu_limit: 10
  rms_norm_eps: 1e-6
  num_hash_layers: 3
  num_experts_per_tok: 6
  n_shared_experts: 1
  scoring_func: sqrtsoftplus
  norm_topk_prob: true
  routed_scaling_factor: 1.5
settings:
  # The releases name a layer's kind by its usual ratio.
  kind: =layer_types[layer] if layer_types else compress_ratios[layer]
  is_compressed: =kind not in (0, "sliding_attention")
  is_indexed: =kind in (4, "compressed_sparse_attention")
  indexed_group: =compress_rate_csa or get(compress_rates, "compressed_sparse_attention", 4)
  group: >-
    =indexed_group if is_indexed else compress_rate_hca or get(compress_rates, "heavily_compressed_attention", 128)
  is_hashed: =mlp_layer_types[layer] == "hash_moe" if mlp_layer_types else layer < num_hash_layers
  rotated_size: >-
    =int(head_dim * partial_rotary_factor) if partial_rotary_factor else qk_rope_head_dim or head_dim // 8
  rope: =rope_scaling or rope_parameters
  # transformers saves a section for the layers with a window alone, and one for the others.
  window_rope: =get(rope, "main")
  stretched_rope: =get(rope, "compress", rope)
# Engines disagree on these.
unsupported_if:
  - =not norm_topk_prob or topk_method not in (None, "noaux_tc") or n_shared_experts != 1 or mlp_bias
  - =get(stretched_rope, "rope_type", get(stretched_rope, "type", "default")) not in ("default", "yarn")
  - =get(stretched_rope, "attention_factor", 1 if not window_rope or not get(stretched_rope, "factor") else 0) != 1
  - =window_rope and get(stretched_rope, "rope_theta") != compress_rope_theta
  - =window_rope and (get(window_rope, "rope_theta") != rope_theta or get(window_rope, "rope_type") != "default")
  - =vision_n_layers
longest_input: =index_topk * indexed_group

blocks:
  rotate:
    requires: [value, as]
    options: {module: "{layer}attn", head_size: =head_dim, group: 1, inverse: false}
    flow:
      - rope: $value
        head_size: $head_size
        last: =rotated_size
        interleaved: true
        theta: =compress_rope_theta if is_compressed else rope_theta
        parameters: =stretched_rope if is_compressed else None
        only_stretches: true
        group: $group
        inverse: $inverse
        held_by: $module
        as: $as

  compressor:
    requires: [module, head_size, as]
    options: {outputs: =$head_size * (2 if is_indexed else 1)}
    flow:
      - {affine: $module.wkv, outputs: $outputs, from: normed, as: to_compress}
      - {affine: $module.wgate, outputs: $outputs, from: normed, as: scores}
      - {compress: [to_compress, scores], position_bias: $module.ape, size: =group, overlaps: =is_indexed, held_by: $module}
      - {rms_norm: $module.norm, epsilon: =rms_norm_eps, as: compressed}
      - {use: rotate, value: compressed, module: $module, head_size: $head_size, group: =group, as: $as}

  attention:
    options: {module: "{layer}attn", indexer: $module.indexer}
    flow:
      - {affine: $module.wq_a, outputs: =q_lora_rank}
      - {rms_norm: $module.q_norm, epsilon: =rms_norm_eps, as: short_q}
      - {affine: $module.wq_b, outputs: =num_attention_heads * head_dim}
      - {rms_norm: null, size: =head_dim, epsilon: =rms_norm_eps, held_by: $module, as: q}
      - {use: rotate, value: q, as: rotated_q}
      - {affine: $module.wkv, outputs: =head_dim, from: normed}
      # When transformers saves the model, it shortens this name.
      - if_present: $module.norm
        flow: [{rms_norm: $module.norm, epsilon: =rms_norm_eps, as: kv}]
        else: [{rms_norm: $module.kv_norm, epsilon: =rms_norm_eps, as: kv}]
      - {use: rotate, value: kv, as: rotated_kv}
      - if: =is_compressed
        flow:
          - {use: compressor, module: $module.compressor, head_size: =head_dim, as: summaries}
          - if: =is_indexed
            flow:
              - {use: compressor, module: $indexer.compressor, head_size: =index_head_dim, as: index_k}
              - {affine: $indexer.wq_b, outputs: =index_n_heads * index_head_dim, from: short_q, as: index_q}
              - {use: rotate, value: index_q, module: $indexer, head_size: =index_head_dim, as: rotated_index_q}
              - {affine: $indexer.weights_proj, outputs: =index_n_heads, from: normed}
          - <<: &attend
              attention: [rotated_q, rotated_kv, rotated_kv]
              head_size: =head_dim
              window: =sliding_window
              sinks: $module.attn_sink
              held_by: $module
              as: attended
            summaries: summaries
            summary_group: =group
        else: [*attend]
      # The values were rotated along with the keys.
      - {use: rotate, value: attended, inverse: true, as: rotated_back}
      - {affine: $module.wo_a, outputs: =o_groups * o_lora_rank, groups: =o_groups}
      - {affine: $module.wo_b, outputs: =hidden_size, as: branch}

  clamped_mlp:
    requires: [module, product, from, as]
    options: {held_by: $module}
    flow:
      - {affine: $module.w1, outputs: =moe_intermediate_size, from: $from}
      - {activation: =hidden_act, high: =swiglu_limit, held_by: $held_by, as: gate}
      - {affine: $module.w3, outputs: =moe_intermediate_size, from: $from}
      - {activation: linear, low: =-swiglu_limit, high: =swiglu_limit, held_by: $held_by, as: up}
      - {multiply: [gate, up], held_by: $held_by, as: $product}
      - {affine: $module.w2, outputs: =hidden_size, as: $as}

  mixture:
    options: {module: "{layer}ffn", experts: $module.experts}
    flow:
      - {affine: $module.gate, outputs: =n_routed_experts, ignores_bias: true, as: router_logits}
      - if: =is_hashed
        flow:
          - <<: &route
              route: [normed, router_logits]
              scoring: =scoring_func
              top: =num_experts_per_tok
              factor: =routed_scaling_factor
              held_by: $module
              as: routed
            by_token: $module.gate.tid2eid
        else: [{<<: *route, choice_bias: $module.gate.bias}]
      - use: clamped_mlp
        module: "$experts.{expert}"
        held_by: $experts
        product: expert_gate_times_up
        from: routed
        as: expert_outputs
      - {mix: [expert_outputs, routed], held_by: $experts, as: branch}
      - {use: clamped_mlp, module: $module.shared_experts, product: shared_gate_times_up, from: normed, as: shared}
      - {add: [branch, shared], held_by: $module, as: branch}

  read_streams:
    requires: [matrix, scale, bias]
    options: {outputs: =hc_mult * (hc_mult + 2)}
    flow:
      - {rms_norm: null, epsilon: =rms_norm_eps, in_fp32: true, from: streams}
      - {affine: $matrix, outputs: $outputs, in_fp32: true, as: logits}
      - &gates
        hyper_connection: [logits, streams]
        gates: read
        logit_scale: $scale
        logit_bias: $bias
        streams: =hc_mult
        rounds: =hc_sinkhorn_iters
        floor: =hc_eps
        as: sum_of_streams

  write_streams:
    requires: [scale, bias, as]
    flow:
      - {<<: *gates, gates: carry, as: carried}
      - {<<: *gates, hyper_connection: [logits, branch], gates: write, as: weighted_branch}
      - {add: [carried, weighted_branch], as: $as}
      - {value: $as, as: streams}

flow:
  - {embedding: ["{prefix}embed", "{prefix}embed_tokens"], outputs: =hidden_size}
  - {copies: =hc_mult, as: streams}
  - each_layer: "{prefix}layers.{n}"
    count: =num_hidden_layers
    flow:
      - {use: read_streams, matrix: "{layer}hc_attn_fn", scale: "{layer}hc_attn_scale", bias: "{layer}hc_attn_base"}
      - {rms_norm: "{layer}attn_norm", epsilon: =rms_norm_eps, as: normed}
      - use: attention
      - {use: write_streams, scale: "{layer}hc_attn_scale", bias: "{layer}hc_attn_base", as: residual_after_attention}

      - {use: read_streams, matrix: "{layer}hc_ffn_fn", scale: "{layer}hc_ffn_scale", bias: "{layer}hc_ffn_base"}
      - {rms_norm: "{layer}ffn_norm", epsilon: =rms_norm_eps, as: normed}
      - use: mixture
      - {use: write_streams, scale: "{layer}hc_ffn_scale", bias: "{layer}hc_ffn_base", as: residual}
  # The first names are those that transformers saves.
  - if_present: ["{prefix}hc_head.hc_fn", "{prefix}hc_head.hc_base"]
    flow:
      - use: read_streams
        matrix: "{prefix}hc_head.hc_fn"
        scale: "{prefix}hc_head.hc_scale"
        bias: "{prefix}hc_head.hc_base"
        outputs: =hc_mult
    else:
      - use: read_streams
        matrix: "{prefix}hc_head_fn"
        scale: "{prefix}hc_head_scale"
        bias: "{prefix}hc_head_base"
        outputs: =hc_mult
  - {rms_norm: "{prefix}norm", epsilon: =rms_norm_eps}
  - affine: ["{outer}head", "{outer}lm_head"]
    tied_to: ["{prefix}embed", "{prefix}embed_tokens"]
    predicts: next_token
    optional: true
    final: true
