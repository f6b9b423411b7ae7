summary: GraniteMoe's routed experts, from the value normed to the value branch. It reads the config keys of that family
options:
  module: "{layer}block_sparse_moe"
  as: branch
flow:
  - {affine: [$module.router.layer, $module.router], outputs: =num_local_experts, from: normed, as: router_logits}
  - {route: [normed, router_logits], top: =num_experts_per_tok, as: routed}
  # The names are the released ones, transformers' own, and MLX's.
  - use: experts
    size: =intermediate_size
    fused_if: [$module.input_linear, $module.output_linear, $module.experts.gate_up_proj, $module.experts.down_proj]
    gate_up: [$module.input_linear, $module.experts.gate_up_proj]
    gate: ["$module.experts.{expert}.gate_proj", $module.switch_mlp.gate_proj]
    up: ["$module.experts.{expert}.up_proj", $module.switch_mlp.up_proj]
    down: [$module.output_linear, $module.experts.down_proj, "$module.experts.{expert}.down_proj",
           $module.switch_mlp.down_proj]
    as: $as
