id: nvfp4-sm120-moe-crash
summary: FlashInfer's CUTLASS MoE kernel is reported to crash on SM120 and SM121
explanation: It was built without its synchronization barriers up to FlashInfer 0.6.7.
when:
  scheme: nvfp4
  experts: true
  gpus: [sm120, sm121]
  engines: {vllm: "", sglang: "<1"}
  only_with: FlashInfer is 0.6.7 or older
effect: Expect random crashes.
remedy: Use FlashInfer 0.6.8 or later.
sources: [https://github.com/flashinfer-ai/flashinfer/issues/2913]
