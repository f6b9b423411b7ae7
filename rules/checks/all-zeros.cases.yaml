- name: one matrix
  base: quantized/llama-bf16
  tensors: {model.layers.1.mlp.down_proj.weight: {fill: 0}}
  fires: {severity: error, outcome: matrix, module: model.layers.1.mlp.down_proj}
- name: GPTQ codes, which do not decode to zeros
  base: quantized/gptq
  tensors: {model.layers.1.mlp.down_proj.qweight: {fill: 0}}
  fires: {severity: error, outcome: codes, module: model.layers.1.mlp.down_proj}
- name: the same matrix of every layer
  tensors:
    layers.0.out.weight: {shape: [16, 16], fill: 0}
    layers.1.in.weight: {shape: [16, 16]}
    layers.1.out.weight: {shape: [16, 16], fill: 0}
  fires: {severity: warning, outcome: every-layer}
- name: a gain
  base: quantized/llama-bf16
  tensors: {model.norm.weight: {fill: 0}}
  fires: {severity: error, outcome: gain, module: model.norm}
- name: a gain of an unknown model whose other gains are positive
  tensors: {blocks.0.norm1.weight: {shape: [64], fill: 0}, blocks.1.norm1.weight: {shape: [64], fill: 0.7}}
  fires: {severity: error, outcome: gain, module: blocks.0.norm1}
- name: a gain that is zero in every layer of an unknown model
  tensors:
    blocks.0.norm2.weight: {shape: [64], fill: 0}
    blocks.0.norm1.weight: {shape: [64], fill: 1}
    blocks.1.norm2.weight: {shape: [64], fill: 0}
  fires: {severity: note}
- name: a gain of an unknown model whose other gains are spread around zero
  tensors: {blocks.0.norm1.weight: {shape: [64], fill: 0}, blocks.1.norm1.weight: {shape: [64]}}
  verdict: unproven
- name: the last gain of an unknown model, beside positive gains of another width
  tensors: {norm.weight: {shape: [64], fill: 0}, vision.0.norm.weight: {shape: [32], fill: 1}}
  verdict: unproven
- name: a gain that is applied as 1 + w
  config: {model_type: gemma2}
  tensors: {blocks.0.norm1.weight: {shape: [64], fill: 0}, blocks.1.norm1.weight: {shape: [64], fill: 3}}
  verdict: unproven
- name: what starts at zero or is zero on purpose
  tensors:
    q_proj.lora_A.weight: {shape: [8, 256]}
    q_proj.lora_B.weight: {shape: [256, 8], fill: 0}
    k_proj.lora_B.default.weight: {shape: [256, 8], fill: 0}
    q_proj.bias: {shape: [4096], fill: 0}
    controlnet_down_blocks.0.weight: {shape: [64, 64, 1, 1], fill: 0}
    controlnet_cond_embedding.conv_out.weight: {shape: [16, 16, 3, 3], fill: 0}
    blocks.0.adaLN_modulation.1.weight: {shape: [96, 16], fill: 0}
    blocks.0.attn_gate.weight: {shape: [8, 64], fill: 0}
    blocks.0.attn_mask: {shape: [64, 64], fill: 0}
    pos_embed: {shape: [1, 64, 64], fill: 0}
    layer1.0.normalization.weight: {shape: [64], fill: 0}
    layer1.0.normalization.running_var: {shape: [64], fill: 1}
    layer1.1.normalization.weight: {shape: [64], fill: 1}
  verdict: unproven
- name: a matrix that was multiplied by zero, and so holds -0 too
  base: quantized/llama-bf16
  tensors: {model.layers.1.mlp.up_proj.weight: {times: 0}}
  fires: {severity: error, module: model.layers.1.mlp.up_proj}
- name: a layer that was added with both of its branches at zero
  base: quantized/llama-bf16
  tensors: {model.layers.1.mlp.down_proj.weight: {fill: 0}, model.layers.1.self_attn.o_proj.weight: {fill: 0}}
  fires: {severity: note}
