id: fp16-qwen3-tts
summary: Qwen3-TTS 0.6B is reported to overflow fp16 in its code predictor
explanation: The input of an MLP's down projection reaches about twice the limit. The 1.7B model is reported to fit.
when:
  model_types: [qwen3_tts]
  config: {tts_model_size: ["0b6"]}
  dtype: fp16
measurable: true
effect: Expect NaN, and then a crash or noise in place of speech.
remedy: |
  Serve it in {wider}.
  Or keep the code predictor in fp32, if your runtime can.
sources: [https://github.com/ggml-org/llama.cpp/pull/28231, https://github.com/vllm-project/vllm-omni/pull/3253]
