# tests/observe/test_served.py has the cases that need a tokenizer, in which the damage sets the severity.
- name: an input scale 30 times too small
  base: quantized/modelopt-nvfp4
  tensors: &starved {model.layers.0.mlp.down_proj.input_scale: {times: 0.0333}}
  fires: &named {severity: warning, outcome: clips, module: model.layers.0.mlp.down_proj}
- name: the same, measured by the probe alone
  base: quantized/modelopt-nvfp4
  tensors: *starved
  options: {probe: true, run: false}
  fires: *named
- name: the same on a GPU that rounds no input
  base: quantized/modelopt-nvfp4
  tensors: *starved
  options: {gpu: a100, ignore: nvfp4-marlin}
  verdict: unproven
- name: one starved expert, whose layer shares the widest range
  base: quantized/ct-nvfp4-moe
  tensors: &expert {model.layers.1.mlp.experts.2.down_proj.input_global_scale: {times: 30}}
  verdict: unproven
- name: the same in an engine that gives each expert its own scale
  base: quantized/ct-nvfp4-moe
  tensors: *expert
  options: {engine: transformers, gpu: a100}
  fires: {module: model.layers.1.mlp.experts.2.down_proj}
- name: the same, measured by the probe alone, in that engine
  base: quantized/ct-nvfp4-moe
  tensors: *expert
  options: {engine: transformers, probe: true, run: false}
  fires: {module: model.layers.1.mlp.experts.2.down_proj}
- name: every expert of a layer starved
  base: quantized/modelopt-nvfp4-moe
  tensors:
    model.layers.1.mlp.experts.0.down_proj.input_scale: {times: 0.0333}
    model.layers.1.mlp.experts.1.down_proj.input_scale: {times: 0.0333}
    model.layers.1.mlp.experts.2.down_proj.input_scale: {times: 0.0333}
    model.layers.1.mlp.experts.3.down_proj.input_scale: {times: 0.0333}
  fires: {outcome: clips}
- name: one starved FP8 sibling, which takes the widest range of the three
  base: quantized/ct-fp8-static-kv
  tensors: {model.layers.1.self_attn.k_proj.input_scale: {times: 0.0333}}
  verdict: unproven
- name: one starved NVFP4 sibling of compressed-tensors, whose range all three take
  base: quantized/ct-nvfp4
  tensors: {model.layers.1.self_attn.k_proj.input_global_scale: {times: 30}}
  options: {ignore: fused-scale-mismatch}
  fires: {outcome: clips, module: model.layers.1.self_attn.k_proj}
- name: an input scale 30 times too large
  base: quantized/modelopt-nvfp4
  tensors: {model.layers.1.mlp.down_proj.input_scale: {times: 30}}
  verdict: unproven
- name: an input scale that small activations vanish under
  base: quantized/modelopt-nvfp4
  tensors: {model.layers.1.mlp.down_proj.input_scale: {fill: 30}}
  fires: {module: model.layers.1.mlp.down_proj}
- name: a K scale 30 times too small
  base: quantized/ct-fp8-static-kv
  tensors: &keys {model.layers.1.self_attn.k_scale: {times: 0.0333}}
  fires: {module: model.layers.1.self_attn}
- name: the same K scale, measured by the probe alone
  base: quantized/ct-fp8-static-kv
  tensors: *keys
  options: {probe: true, run: false}
  fires: {module: model.layers.1.self_attn}
- name: the same K scale with a 16-bit cache
  base: quantized/ct-fp8-static-kv
  tensors: *keys
  options: {kv_cache_dtype: bfloat16}
  verdict: unproven
- name: a Q scale that clips
  base: quantized/ct-fp8-static-kv
  tensors: &queries {model.layers.1.self_attn.q_scale: {shape: [1], fill: 0.0001}}
  fires: {module: model.layers.1.self_attn, tensor: model.layers.1.self_attn.q_scale}
- name: the same on a GPU whose attention takes 16-bit queries
  base: quantized/ct-fp8-static-kv
  tensors: *queries
  options: {gpu: l4}
  verdict: unproven
- name: the same in an engine that casts queries without a scale
  base: quantized/ct-fp8-static-kv
  tensors: *queries
  options: {gpu: h100, engine: sglang}
  verdict: unproven
- name: V past the bare range of an FP8 cache
  base: quantized/llama-bf16
  tensors: &large {model.layers.1.self_attn.v_proj.weight: {times: 5000}}
  options: {kv_cache_dtype: fp8}
  fires: {outcome: bare, module: model.layers.1.self_attn}
- name: the same with an unquantized cache
  base: quantized/llama-bf16
  tensors: *large
  verdict: unproven
