- name: one projection
  base: quantized/llama-bf16
  tensors: {model.layers.1.self_attn.o_proj.weight: null}
  fires: {severity: error, module: model.layers.1.self_attn.o_proj}
- name: the same projection in every layer of an unknown architecture
  base: quantized/llama-bf16
  config: {model_type: synthetic, architectures: [SyntheticForCausalLM]}
  tensors: {"*down_proj.weight": null}
  fires: {severity: error, outcome: companion, tensor: model.layers.0.mlp.down_proj.weight}
- name: a quantized weight whose scales remain
  base: quantized/ct-fp8-dynamic
  tensors: {model.layers.0.mlp.up_proj.weight: null}
  fires: {severity: error, module: model.layers.0.mlp.up_proj}
- name: one projection of one expert
  base: quantized/qwen3moe-bf16
  tensors: {model.layers.0.mlp.experts.2.up_proj.weight: null}
  fires: {severity: error, module: model.layers.0.mlp.experts.2.up_proj}
- name: an untied head
  base: quantized/llama-bf16
  tensors: {lm_head.weight: null}
  fires: {severity: error, module: lm_head}
- name: the token embedding
  base: quantized/llama-bf16
  tensors: {model.embed_tokens.weight: null}
  fires: {severity: error, module: model.embed_tokens}
- name: a tied head
  base: quantized/llama-bf16
  config: {tie_word_embeddings: true}
  tensors: {lm_head.weight: null}
  verdict: unproven
- name: a model for sentence-transformers
  base: quantized/llama-bf16
  files: {modules.json: []}
  tensors: {lm_head.weight: null}
  verdict: unproven
- name: a base model
  base: quantized/llama-bf16
  config: {architectures: [LlamaModel]}
  tensors: {lm_head.weight: null}
  verdict: unproven
