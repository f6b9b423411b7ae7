- name: Qwen2 7B with an FP8 cache
  config: {model_type: qwen2, hidden_size: 3584}
  tensors: {proj.weight: {shape: [4, 4]}}
  options: {target: bf16, kv_cache_dtype: fp8}
  fires: {severity: warning}
- name: with the default cache
  config: {model_type: qwen2, hidden_size: 3584}
  tensors: {proj.weight: {shape: [4, 4]}}
  options: {target: bf16}
  verdict: unproven
- name: Qwen1.5 14B
  config: {model_type: qwen2, hidden_size: 5120}
  tensors: {proj.weight: {shape: [4, 4]}}
  options: {target: bf16, kv_cache_dtype: fp8}
  verdict: unproven
