id: nvfp4-weights-only-moe-vllm
summary: vLLM before 0.29 is reported to multiply the experts of a weights-only ModelOpt NVFP4 export by zero
explanation: |
  The config says NVFP4 and gives no group input_activations, so the checkpoint has no input scales. vLLM still
  runs the kernels that quantize inputs, and multiplies each expert by a scale that it never loaded. That is
  whatever the memory held, and often zero.
# 0.28.0 and 0.29.0: ModelOptNvFp4Config in quantization/modelopt.py
when:
  scheme: nvfp4
  method: modelopt
  config: {quant_algo: [NVFP4]}
  experts: true
  input_scales: false
  gpus: [sm100, sm101, sm103, sm110, sm120, sm121]
  engines: {vllm: "<0.29"}
effect: The experts add nothing, and the model repeats one token, with no error.
remedy: Upgrade to vLLM 0.29.0 or later.
sources:
  - https://github.com/vllm-project/vllm/issues/54189
  - https://github.com/vllm-project/vllm/pull/54427
