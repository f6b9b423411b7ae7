- name: a quarter of the rows
  base: quantized/ct-nvfp4
  tensors: {model.layers.1.mlp.down_proj.weight_packed: {set: {"32:64": 0}}}
  fires: {severity: warning, module: model.layers.1.mlp.down_proj, count: 32, channel: 32}
- name: one row
  base: quantized/ct-nvfp4
  tensors: {model.layers.1.mlp.down_proj.weight_packed: {set: {32: 0}}}
  fires: {severity: note}
- name: rows that are zero but for one code
  base: quantized/ct-nvfp4
  tensors: {model.layers.1.mlp.down_proj.weight_packed: {set: {"32:64": 0, "32:64,0": 1}}}
  verdict: pass
