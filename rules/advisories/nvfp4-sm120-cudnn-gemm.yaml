id: nvfp4-sm120-cudnn-gemm
summary: FlashInfer's cuDNN FP4 GEMM is reported to give NaN on SM120 and SM121
explanation: The faulty code is in at least FlashInfer 0.6.8 to 0.6.10. The first fixed release is not confirmed.
when:
  scheme: nvfp4
  gpus: [sm120, sm121]
  engines: {vllm: "", sglang: ">=0.5.10,<1"}
  only_with: the cuDNN back end of FlashInfer 0.6.8 to 0.6.10 is in use
effect: Expect scattered NaN and Inf at some batch sizes.
remedy: Upgrade FlashInfer.
sources:
  - https://github.com/flashinfer-ai/flashinfer/issues/3140
  - https://github.com/flashinfer-ai/flashinfer/issues/3192
