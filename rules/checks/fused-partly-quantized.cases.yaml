- name: q left in bf16
  base: quantized/ct-fp8-dynamic
  config: {quantization_config: {ignore: [lm_head, model.layers.1.self_attn.q_proj]}}
  tensors:
    model.layers.1.self_attn.q_proj.weight: {shape: [128, 128]}
    model.layers.1.self_attn.q_proj.weight_scale: null
  fires: {severity: error, module: model.layers.1.self_attn.q_proj}
- name: down left in bf16, which is fused with nothing
  base: quantized/ct-fp8-dynamic
  config: {quantization_config: {ignore: [lm_head, model.layers.1.mlp.down_proj]}}
  tensors: {model.layers.1.mlp.down_proj.weight: {shape: [128, 256]}, model.layers.1.mlp.down_proj.weight_scale: null}
  verdict: unproven
