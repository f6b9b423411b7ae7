id: nvfp4-marlin
summary: vLLM's weight-only NVFP4 kernel (Marlin) is reported to give Inf in fp16, and garbled text in bf16
explanation: |
  Marlin runs NVFP4 on GPUs without native FP4. The bf16 fault needs tiny block scales. vLLM 0.19.0 has
  both fixes. Later releases lose tiny block scales in fp16, which marlin-scale-underflow checks.
# 0.18.1 and 0.19.0: _nvfp4_compute_scale_factor in quantization/utils/marlin_utils_fp4.py
when:
  scheme: nvfp4
  gpus: [sm75, sm80, sm86, sm87, sm89, sm90]
  engines: {vllm: "<0.19.0"}
effect: Expect Inf in fp16, or garbled output in bf16.
remedy: Upgrade to vLLM 0.19.0 or later.
sources:
  - https://github.com/vllm-project/vllm/pull/33972
  - https://github.com/vllm-project/vllm/pull/34577
