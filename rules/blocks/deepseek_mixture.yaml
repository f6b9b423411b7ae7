summary: DeepSeek-V3's mixture, from the value normed to the value branch. It reads the config keys of that family
options:
  choice_bias: "{layer}mlp.gate.e_score_correction_bias"
  scoring: sigmoid
  group_best: 2
flow:
  - {affine: "{layer}mlp.gate", outputs: =n_routed_experts, in_fp32: true, from: normed, as: router_logits}
  - route: [normed, router_logits]
    scoring: $scoring
    choice_bias: $choice_bias
    top: =num_experts_per_tok
    groups: =n_group or 1
    top_groups: =topk_group or 1
    group_best: $group_best
    normalize: =norm_topk_prob
    factor: =routed_scaling_factor
    as: routed
  - use: experts
  - if: =n_shared_experts
    flow:
      - use: gated_mlp
        module: "{layer}mlp.shared_experts"
        size: =n_shared_experts * moe_intermediate_size
        product: shared_gate_times_up
        as: shared
      - {add: [branch, shared], held_by: "{layer}mlp", as: branch}
