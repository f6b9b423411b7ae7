# With a gain of 1 at width 64, a row whose entries all have size x can reach 64 x.
- name: a row of 1032s
  config: {model_type: nemotron_h, hybrid_override_pattern: "-"}
  tensors:
    backbone.layers.0.norm.weight: {shape: [64], fill: 1}
    backbone.layers.0.mixer.up_proj.weight: {shape: [64, 64], set: {5: 1032}}
    backbone.layers.0.mixer.down_proj.weight: {shape: [64, 64]}
    backbone.embeddings.weight: {shape: [32, 64]}
    backbone.norm_f.weight: {shape: [64], fill: 1}
  options: {target: fp16, run: false}
  fires: {severity: warning, module: backbone.layers.0.mixer.up_proj, channel: 5}
- name: a row of 1008s
  config: {model_type: nemotron_h, hybrid_override_pattern: "-"}
  tensors:
    backbone.layers.0.norm.weight: {shape: [64], fill: 1}
    backbone.layers.0.mixer.up_proj.weight: {shape: [64, 64], set: {5: 1008}}
    backbone.layers.0.mixer.down_proj.weight: {shape: [64, 64]}
    backbone.embeddings.weight: {shape: [32, 64]}
    backbone.norm_f.weight: {shape: [64], fill: 1}
  options: {target: fp16, run: false}
  verdict: unproven
