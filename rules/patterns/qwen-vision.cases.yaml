# With a gain of 1 at width 64, a row whose entries all have size x can reach 64 x.
- name: a row of 1032s
  config: &config {model_type: qwen2_5_vl, vision_config: {hidden_size: 64}}
  tensors:
    visual.patch_embed.proj.weight: {shape: [64, 3, 2, 14, 14]}
    visual.blocks.0.norm2.weight: {shape: [64], fill: 1}
    visual.blocks.0.mlp.up_proj.weight: {shape: [64, 64], set: {5: 1032}}
  options: {target: fp16}
  fires: {severity: warning, module: visual.blocks.0.mlp.up_proj, channel: 5}
- name: a row of 1008s
  config: *config
  tensors:
    visual.patch_embed.proj.weight: {shape: [64, 3, 2, 14, 14]}
    visual.blocks.0.norm2.weight: {shape: [64], fill: 1}
    visual.blocks.0.mlp.up_proj.weight: {shape: [64, 64], set: {5: 1008}}
  options: {target: fp16}
  verdict: unproven
