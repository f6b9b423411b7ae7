- name: a quarter of the rows
  base: quantized/ct-nvfp4
  tensors: {model.layers.1.mlp.down_proj.weight_packed: {set: {"32:64": 0}}}
  fires: {severity: warning, module: model.layers.1.mlp.down_proj, count: 32, channel: 32}
- name: a pruned head
  base: quantized/ct-nvfp4
  tensors: {model.layers.1.self_attn.q_proj.weight_packed: {set: {"32:64": 0}}}
  fires: {severity: note}
- name: pruned neurons
  base: quantized/ct-nvfp4
  tensors:
    model.layers.1.mlp.gate_proj.weight_packed: {set: {"5:70": 0}}
    model.layers.1.mlp.up_proj.weight_packed: {set: {"5:70": 0}}
  fires: {severity: note}
- name: padding
  base: quantized/ct-nvfp4
  tensors: {model.layers.1.mlp.down_proj.weight_packed: {set: {"-12:": 0}}}
  fires: {severity: note}
- name: one row
  base: quantized/ct-nvfp4
  tensors: {model.layers.1.mlp.down_proj.weight_packed: {set: {32: 0}}}
  fires: {severity: note}
- name: rows that are zero but for one code
  base: quantized/ct-nvfp4
  tensors: {model.layers.1.mlp.down_proj.weight_packed: {set: {"32:64": 0, "32:64,0": 1}}}
  verdict: unproven
