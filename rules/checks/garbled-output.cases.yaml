# tests/observe/test_run.py has the cases that need a tokenizer.
- name: finite weights whose product is past float32
  base: quantized/llama-bf16
  tensors:
    model.layers.1.post_attention_layernorm.weight: {fill: 1e8}
    model.layers.1.mlp.gate_proj.weight: {times: 1e9}
    model.layers.1.mlp.up_proj.weight: {times: 1e9}
    model.layers.1.mlp.down_proj.weight: {times: 1e9}
  fires: {severity: error, outcome: non-finite, module: model.layers.1.mlp.down_proj}
- name: random weights with no tokenizer
  base: quantized/llama-bf16
  verdict: unproven
