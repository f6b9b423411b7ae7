- name: grouped act-order GPTQ in vLLM 0.35
  base: quantized/gptq
  config: {quantization_config: {desc_act: true}}
  options: {engine: vllm@0.35.0, gpu: h100}
  fires: {severity: warning, outcome: layout}
- name: act-order in only some modules, with no version and no GPU
  base: quantized/gptq
  config: {quantization_config: {dynamic: {"+:.*down_proj": {desc_act: true}}}}
  options: {engine: vllm}
  fires: {severity: warning, outcome: layout}
- name: grouped act-order GPTQ in vLLM 0.29
  base: quantized/gptq
  config: {quantization_config: {desc_act: true}}
  options: {engine: vllm@0.29.0, target: bf16}
  verdict: unproven
- name: grouped act-order GPTQ with no engine
  base: quantized/gptq
  config: {quantization_config: {desc_act: true}}
  options: {target: bf16}
  verdict: unproven
- name: bitsandbytes in vLLM
  base: quantized/bnb-nf4
  options: {engine: vllm}
  fires: {severity: warning, outcome: layout}
- name: bitsandbytes in SGLang
  base: quantized/bnb-nf4
  options: {engine: sglang, target: bf16}
  verdict: unproven
- name: fbgemm FP8 in vLLM
  base: quantized/ct-fp8-dynamic
  config: {quantization_config: {quant_method: fbgemm_fp8, modules_to_not_convert: [lm_head]}}
  options: {engine: vllm}
  fires: {severity: warning, outcome: layout}
- name: Gemma 2 in fp16
  config: {model_type: gemma2}
  tensors: {proj.weight: {shape: [4, 4]}}
  options: {engine: vllm, target: fp16}
  fires: {severity: warning, outcome: fp16}
- name: a ModelOpt export in transformers
  base: quantized/modelopt-nvfp4
  options: {engine: transformers}
  fires: {severity: warning}
