id: fp8-cache-qwen2
summary: Qwen2 and Qwen2.5 are reported to give garbage with an FP8 KV cache
explanation: |
  Reported for the 0.5B, 1.5B and 7B sizes, whatever the format of the weights. Qwen1.5 has the same model
  type and is not affected, so the sizes are told apart by their width.
when: {model_types: [qwen2], config: {hidden_size: [896, 1536, 3584]}, fp8_cache: true}
effect: After a few words the output repeats itself or turns into nonsense.
remedy: >-
  Serve with --kv-cache-dtype bfloat16 (float16 for a model in fp16). The default, auto, gives FP8 where the config asks
  for it.

  Or add --deep, which measures what an FP8 cache does to this checkpoint's predictions.
sources:
  - https://github.com/QwenLM/Qwen3/issues/840
  - https://github.com/NVIDIA/TensorRT-LLM/issues/4218
