id: nvfp4-marlin-sglang
summary: SGLang's weight-only NVFP4 kernel (Marlin) can give Inf in fp16 where a layer's output fits
explanation: |
  The kernel rounds each sum to fp16 before it applies the global scale, as vLLM's did when it was reported to give
  Inf. With the usual global scale, a layer overflows at about 3,100 times its largest weight. Where an input
  is seen to get there, marlin-overflow names the layer.
# 1.0.1: srt/layers/quantization/fp4_utils.py, and kernels/jit/csrc/gemm/marlin/marlin_template.h
when:
  scheme: nvfp4
  dtype: fp16
  gpus: [sm80, sm86, sm87, sm89, sm90]
  engines: {sglang: ""}
effect: Expect Inf in the layers that have the largest outputs, and then NaN.
remedy: |
  Serve it in {wider}.
  Or use vLLM 0.19.0 or later.
sources:
  - https://github.com/vllm-project/vllm/pull/33972
  - https://github.com/vllm-project/vllm/pull/37135
