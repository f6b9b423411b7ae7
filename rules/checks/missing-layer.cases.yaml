- name: the last layer is gone
  base: quantized/llama-bf16
  config: {num_hidden_layers: 3}
  fires: {severity: error, module: model.layers.2}
- name: a config that promises a billion layers
  base: quantized/ct-nvfp4
  config: {num_hidden_layers: 1000000000}
  fires: {severity: error, module: model.layers.2, count: 999999998}
- name: a model with its own code
  base: quantized/llama-bf16
  config: {num_hidden_layers: 3, auto_map: {AutoModelForCausalLM: modeling.LoopedForCausalLM}}
  fires: {severity: warning, module: model.layers.2}
- name: more layers than the config says
  base: quantized/llama-bf16
  config: {num_hidden_layers: 1}
  fires: {severity: warning, module: model.layers.1}
- name: a draft layer that is declared and gone
  base: quantized/llama-bf16
  config: {num_nextn_predict_layers: 1}
  fires: {severity: note, outcome: draft}
- name: the same under MiniMax's key
  base: quantized/llama-bf16
  config: {num_mtp_modules: 3}
  fires: {severity: note, outcome: draft}
- name: a draft layer after the last one
  base: quantized/llama-bf16
  config: {num_hidden_layers: 1, num_nextn_predict_layers: 1}
  verdict: unproven
- name: a draft layer under its own name
  base: quantized/llama-bf16
  config: {num_nextn_predict_layers: 1}
  tensors: {mtp.fc.weight: {shape: [128, 256]}}
  verdict: unproven
