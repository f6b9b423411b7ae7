# With a gain of 1 at width 64, a row whose entries all have size x can reach 64 x.
- name: a row of 1032s
  config: {model_type: llama}
  tensors:
    model.layers.0.input_layernorm.weight: {shape: [64], fill: 1}
    model.layers.0.self_attn.q_proj.weight: {shape: [64, 64], set: {5: 1032}}
  options: {target: fp16}
  fires: {severity: warning, module: model.layers.0.self_attn.q_proj, channel: 5}
- name: a row of 1008s
  config: {model_type: llama}
  tensors:
    model.layers.0.input_layernorm.weight: {shape: [64], fill: 1}
    model.layers.0.self_attn.q_proj.weight: {shape: [64, 64], set: {5: 1008}}
  options: {target: fp16}
  verdict: unproven
- name: a whole small model is proved
  base: quantized/qwen3moe-bf16
  options: {target: fp16}
  verdict: unproven
  questions: {overflow: closed}
- name: another family under the same names is not
  base: quantized/llama-bf16
  config: {model_type: no_such_family}
  options: {target: fp16}
  verdict: unproven
  questions: {overflow: open}
- name: nor is a model whose config does not say
  base: quantized/llama-bf16
  config: {model_type: null}
  options: {target: fp16}
  verdict: unproven
  questions: {overflow: open}
- name: nor is one with an activation that is not known
  base: quantized/llama-bf16
  config: {hidden_act: xielu}
  options: {target: fp16}
  verdict: unproven
  questions: {overflow: open}
- name: nor is one that lacks a layer
  base: quantized/llama-bf16
  config: {num_hidden_layers: 3}
  options: {target: fp16}
  verdict: fail
