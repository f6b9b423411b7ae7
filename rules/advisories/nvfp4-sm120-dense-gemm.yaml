id: nvfp4-sm120-dense-gemm
summary: SGLang's default NVFP4 GEMM is reported to give NaN on SM120
explanation: |
  FlashInfer's CUTLASS kernel for dense FP4 was built without its synchronization barriers up to 0.6.6.
  FlashInfer 0.6.7 has the fix, and SGLang 0.5.10 avoids the kernel by itself.
when: {scheme: nvfp4, gpus: [sm120], engines: {sglang: "<0.5.10"}}
effect: Expect NaN rows under concurrent load, "!!!!" in the output, and the stop reason "NaN happened".
# 0.5.7: srt/environ.py; 0.5.8: srt/server_args.py
remedy: |
  Upgrade to SGLang 0.5.10 or later.
  Or, on 0.5.8 and 0.5.9, launch with:
    --fp4-gemm-backend flashinfer_cudnn
  Or, on 0.5.7, which lacks that flag, set:
    SGLANG_FLASHINFER_FP4_GEMM_BACKEND=cudnn
sources:
  - https://github.com/sgl-project/sglang/pull/20047
  - https://github.com/flashinfer-ai/flashinfer/issues/2708
