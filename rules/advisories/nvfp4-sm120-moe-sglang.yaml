id: nvfp4-sm120-moe-sglang
summary: SGLang's default NVFP4 MoE back end is reported to give NaN on SM120
explanation: Reported with a correct Qwen3.5-397B checkpoint. Later versions choose this back end by themselves.
when: {scheme: nvfp4, experts: true, gpus: [sm120], engines: {sglang: ">=0.5.8,<0.5.10"}}
effect: Expect "!!!!" in the output, and the stop reason "NaN happened".
remedy: |
  On SGLang 0.5.8 and 0.5.9, launch with:
    --moe-runner-backend flashinfer_cutlass --fp4-gemm-backend flashinfer_cudnn
sources: [https://github.com/flashinfer-ai/flashinfer/issues/2723]
