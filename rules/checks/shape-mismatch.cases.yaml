- name: a vocab_size above the rows
  base: quantized/llama-bf16
  config: {vocab_size: 260}
  fires: {severity: error, module: model.embed_tokens}
- name: a head that was not resized with the embedding
  base: quantized/llama-bf16
  tensors: {lm_head.weight: {shape: [250, 128]}}
  fires: {severity: error, module: lm_head}
- name: one slice of a tensor-parallel embedding
  base: quantized/llama-bf16
  tensors: {model.embed_tokens.weight: {shape: [256, 64]}}
  fires: {severity: error, module: model.embed_tokens}
- name: one expert of another width
  base: quantized/qwen3moe-bf16
  tensors: {model.layers.0.mlp.experts.2.up_proj.weight: {shape: [16, 128]}}
  fires: {severity: error, module: model.layers.0.mlp.experts.2.up_proj}
- name: a model whose code pads its vocabulary
  base: quantized/llama-bf16
  config: {model_type: synthetic, architectures: [SyntheticForCausalLM], vocab_size: 250, pad_vocab_size_multiple: 8}
  verdict: unproven
