- name: a shard that is absent
  base: quantized/ct-nvfp4
  index: {model.mtp.weight: model-mtp.safetensors}
  fires: {severity: error}
- name: a tensor that no shard holds
  base: quantized/ct-nvfp4
  index: {model.mtp.weight: model.safetensors}
  fires: {severity: error, module: model.mtp}
- name: a tensor that the index omits
  base: quantized/ct-nvfp4
  index: {model.layers.1.mlp.down_proj.weight_scale: null}
  fires: {severity: warning, tensor: model.layers.1.mlp.down_proj.weight_scale}
- name: an index that agrees
  base: quantized/ct-nvfp4
  index: {}
  verdict: unproven
