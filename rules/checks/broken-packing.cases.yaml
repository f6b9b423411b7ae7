- name: NVFP4 codes that lost their sign
  base: quantized/modelopt-nvfp4
  tensors: {model.layers.1.mlp.down_proj.weight: {fill: 16, set: {"0,1": 50, "0,2": 84, "0,3": 118}}}  # 0x10 0x32 0x54 0x76
  fires: {severity: error, outcome: one-sign, module: model.layers.1.mlp.down_proj, count: 8}
- name: only the even codes
  base: quantized/gptq
  tensors: {model.layers.1.mlp.down_proj.qweight: {fill: 38177486}}  # 0x02468ACE
  fires: {severity: warning, outcome: few-codes, module: model.layers.1.mlp.down_proj}
- name: MXFP4 codes with nothing in the high half of any byte
  base: quantized/ct-mxfp4
  tensors: {model.layers.1.mlp.down_proj.weight_packed: {fill: 2, set: {"0,0": 9, "0,1": 9, "0,2": 9, "0,3": 9}}}
  fires: {severity: error, outcome: lost-places, module: model.layers.1.mlp.down_proj, count: 4}
- name: a ternary weight
  base: quantized/gptq
  tensors: {model.layers.1.mlp.down_proj.qweight: {fill: 2022283416}}  # 0x78899898
  verdict: unproven
- name: zero points that end in a run of 15
  base: quantized/gptq
  config: &asymmetric {quantization_config: {sym: false}}
  tensors: {model.layers.1.mlp.down_proj.qzeros: {set: {"0,0": -137}}}  # 0xFFFFFF77
  fires: {severity: warning, outcome: zero-points, module: model.layers.1.mlp.down_proj, count: 5}
- name: a 15 that was masked
  base: quantized/gptq
  config: *asymmetric
  tensors: {model.layers.1.mlp.down_proj.qzeros: {set: {"0,0": 2004320119}}}  # 0x77777F77
  verdict: unproven
