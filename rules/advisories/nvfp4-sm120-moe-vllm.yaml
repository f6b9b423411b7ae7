id: nvfp4-sm120-moe-vllm
summary: vLLM's default NVFP4 MoE back end is reported to give garbage on SM120
explanation: Reported with FlashInfer 0.6.5 and a correct Qwen3.5-397B checkpoint. The cause is disputed.
when: {scheme: nvfp4, experts: true, gpus: [sm120], engines: {vllm: ">=0.17,<0.18"}}
effect: Expect garbage output.
remedy: |
  On vLLM 0.17, launch with:
    --moe-backend marlin
sources:
  - https://github.com/flashinfer-ai/flashinfer/issues/2723
  - https://github.com/vllm-project/vllm/issues/36094
