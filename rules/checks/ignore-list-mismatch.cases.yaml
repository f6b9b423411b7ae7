- name: a bf16 layer that is not excluded
  base: quantized/modelopt-fp8
  tensors: &plain
    model.layers.1.mlp.down_proj.weight: {shape: [128, 256]}
    model.layers.1.mlp.down_proj.weight_scale: null
    model.layers.1.mlp.down_proj.input_scale: null
  fires: {severity: error, module: model.layers.1.mlp.down_proj}
- name: the same, excluded by a glob
  base: quantized/modelopt-fp8
  config: {quantization_config: {ignore: [lm_head, "*.1.mlp.down*"]}}
  tensors: *plain
  verdict: pass
- name: the same, under the prefix that an engine renames to
  base: quantized/modelopt-fp8
  config: {quantization_config: {ignore: [lm_head, model.language_model.layers.1.mlp.down_proj]}}
  tensors: *plain
  verdict: pass
- name: a quantized layer that a regular expression ignores
  base: quantized/ct-nvfp4
  config: {quantization_config: {ignore: [lm_head, 're:.*1\.mlp\.down_proj$']}}
  fires: {severity: error, module: model.layers.1.mlp.down_proj}
- name: an lm_head that is not ignored
  base: quantized/ct-nvfp4
  config: {quantization_config: {ignore: []}}
  fires: {module: lm_head}
- name: a plain model under a quantized config
  base: quantized/llama-bf16
  config: {quantization_config: {quant_method: modelopt, quant_algo: NVFP4}}
  fires: {severity: warning}
- name: a layer excluded by a substring, as vLLM reads it
  base: quantized/modelopt-fp8
  config: {quantization_config: {ignore: [lm_head, layers.1.mlp.down]}}
  tensors: *plain
  verdict: pass
- name: a bf16 draft layer past the config's count
  base: quantized/modelopt-fp8
  tensors: {model.layers.2.mlp.down_proj.weight: {shape: [128, 256]}}
  verdict: pass
