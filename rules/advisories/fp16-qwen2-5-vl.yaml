id: fp16-qwen2-5-vl
summary: Qwen2.5-VL 3B is reported to overflow fp16 in its last vision block
explanation: |
  The output of that block's MLP passes the limit on some large images. vLLM clamps it, and transformers does not.
  The 3B model is told from the others by the width of its tower's output.
when:
  model_types: [qwen2_5_vl]
  config: {out_hidden_size: [2048]}
  dtype: fp16
measurable: true
effect: Expect one token repeated for ever, for prompts with such an image.
remedy: |
  Serve it in {wider}.
  Or keep the vision tower in fp32, if your runtime can.
sources: [https://github.com/ggml-org/llama.cpp/issues/17534]
