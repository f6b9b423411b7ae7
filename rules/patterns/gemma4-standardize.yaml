id: gemma4-standardize
summary: The Gemma 4 vision tower's (h - std_bias) * std_scale
explanation: |
  The vision tower of Gemma 4 31B and 26B-A4B multiplies its pooled output h by the square root of its
  width, then standardizes it. The two stored buffers are the mean and the inverse spread of h, so they
  show how large h ordinarily is. When h overflows, every image gives <pad>.
sources:
  - https://github.com/vllm-project/vllm/issues/40290
  - https://github.com/unslothai/unsloth-zoo/issues/931
# The fix is in Gemma4VisionPooler of transformers 5.10.1, which vLLM's gemma4_mm.py calls.
# vLLM 0.28.0 still accepts an older transformers, and 0.29.0 requires 5.10.4.
fixed_in: {transformers: ">=5.10.1", vllm: ">=0.29"}
config_keys: [standardize]
flow:
  - standardize: "{prefix}std_bias"
    times: "{prefix}std_scale"
    when: =standardize != False
