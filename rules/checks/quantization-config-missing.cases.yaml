- name: FP8 weights and scales
  base: quantized/ct-fp8-dynamic
  config: &dropped {quantization_config: null}
  fires: {severity: error, count: 14}
- name: GPTQ, which cannot be decoded without its config
  base: quantized/gptq
  config: *dropped
  fires: {severity: error, count: 14}
- name: bitsandbytes
  base: quantized/bnb-nf4
  config: *dropped
  fires: {severity: error}
- name: ModelOpt, with hf_quant_config.json still there
  base: quantized/modelopt-nvfp4
  config: *dropped
  verdict: unproven
- name: a plain cast to FP8
  base: quantized/llama-bf16
  tensors: {"*_proj.weight": {dtype: F8_E4M3}}
  verdict: unproven
- name: custom code with a key of its own
  base: quantized/ct-w8a8
  config: {quantization_config: null, quantization_bit: 8}
  verdict: unproven
