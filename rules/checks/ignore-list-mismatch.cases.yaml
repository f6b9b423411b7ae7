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
  verdict: unproven
- name: the same, under the prefix that an engine renames to
  base: quantized/modelopt-fp8
  config: {quantization_config: {ignore: [lm_head, model.language_model.layers.1.mlp.down_proj]}}
  tensors: *plain
  verdict: unproven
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
  verdict: unproven
- name: a bf16 draft layer past the config's count
  base: quantized/modelopt-fp8
  config: {num_nextn_predict_layers: 1}
  tensors: {model.layers.2.mlp.down_proj.weight: {shape: [128, 256]}}
  verdict: unproven
- name: an entry for a draft layer does not cover the main layer
  base: quantized/modelopt-fp8
  config: {quantization_config: {ignore: [lm_head, mtp.layers.1.mlp.down_proj, "mtp.layers.1*"]}}
  tensors: *plain
  fires: {severity: error, module: model.layers.1.mlp.down_proj}
- name: nor does an entry for the vision tower
  base: quantized/modelopt-fp8
  config: {quantization_config: {ignore: [lm_head, model.vision_tower.encoder.layers.1.mlp.down_proj]}}
  tensors: *plain
  fires: {severity: error, module: model.layers.1.mlp.down_proj}
- name: a bf16 draft layer that a target's regular expression matches
  base: quantized/ct-fp8-dynamic
  config: {quantization_config: {config_groups: {group_0: {targets: ["re:.*_proj$"]}}}}
  tensors: {mtp.layers.0.mlp.down_proj.weight: {shape: [128, 256]}}
  verdict: unproven
- name: an unlisted float layer in AWQ, which vLLM finds
  base: quantized/awq
  config: &no_list {quantization_config: {modules_to_not_convert: null}}
  tensors: &unpacked
    model.layers.1.mlp.down_proj.weight: {shape: [128, 256]}
    model.layers.1.mlp.down_proj.qweight: null
    model.layers.1.mlp.down_proj.qzeros: null
    model.layers.1.mlp.down_proj.scales: null
  options: {engine: vllm@0.35.0}
  fires: {severity: note}
- name: the same, with no engine named
  base: quantized/awq
  config: *no_list
  tensors: *unpacked
  fires: {severity: warning}
- name: the same, in SGLang
  base: quantized/awq
  config: *no_list
  tensors: *unpacked
  options: {engine: sglang}
  fires: {severity: error}
- name: the same in vLLM, which trusts a list that is not empty
  base: quantized/awq
  config: {quantization_config: {modules_to_not_convert: [visual]}}
  tensors: *unpacked
  options: {engine: vllm@0.35.0}
  fires: {severity: error}
- name: an unlisted float layer in GPTQ, which SGLang finds
  base: quantized/gptq
  tensors: {<<: *unpacked, model.layers.1.mlp.down_proj.g_idx: null}
  options: {engine: sglang@1.0.1}
  fires: {severity: note}
- name: GPTQ overrides for modules that are not quantized
  base: quantized/gptq
  config: {quantization_config: {dynamic: {lm_head: {}, "+:.*head": {bits: 8}}}}
  verdict: unproven
- name: a GPTQ exclusion after an override that matches first
  base: quantized/gptq
  config: {quantization_config: {dynamic: {"+:.*down_proj": {bits: 4}, "-:.*down_proj": {}}}}
  verdict: unproven
- name: a GPTQ exclusion of a quantized module
  base: quantized/gptq
  config: {quantization_config: {dynamic: {"-:.*1.mlp.down_proj": {}}}}
  fires: {severity: error, module: model.layers.1.mlp.down_proj}
