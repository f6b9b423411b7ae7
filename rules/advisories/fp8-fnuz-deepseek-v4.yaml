id: fp8-fnuz-deepseek-v4
summary: DeepSeek-V4's FP8 KV cache is reported to give NaN in SGLang on the MI300 and MI325
explanation: |
  These GPUs have the FNUZ variant of FP8 E4M3, with another exponent bias and a NaN where the usual format has -0.
  SGLang's DeepSeek-V4 kernels wrote and read the cache as the usual format.
# 0.5.14 and 0.5.15: float8e4b8 in fused_qk_norm_rope_store.py
when: {model_types: [deepseek_v4], gpus: [gfx942], engines: {sglang: "<0.5.15"}}
effect: Expect NaN in the sampler, and answers that are almost all wrong.
remedy: Upgrade to SGLang 0.5.15 or later.
sources: [https://github.com/sgl-project/sglang/pull/28455]
