id: nvfp4-sm100-trtllm-moe
summary: FlashInfer's TRT-LLM MoE kernel is reported to give NaN on SM100 and SM103
explanation: It affects per-token NVFP4. The fix is labelled for FlashInfer 0.6.18, which is not confirmed.
when:
  scheme: nvfp4
  experts: true
  gpus: [sm100, sm103]
  engines: {vllm: "", sglang: ">=0.5.10"}
  only_with: per-token NVFP4 runs on FlashInfer 0.6.16.post4 or 0.6.17
effect: Expect NaN outputs.
remedy: Use FlashInfer 0.6.15.post1, or a release after 0.6.17.
sources:
  - https://github.com/flashinfer-ai/flashinfer/issues/4486
  - https://github.com/sgl-project/sglang/issues/34629
