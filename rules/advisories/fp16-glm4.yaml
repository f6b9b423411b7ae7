id: fp16-glm4
summary: GLM-4 32B is reported to give garbage in fp16
explanation: The place of the overflow was not found. vLLM refuses this model type in fp16.
when: {model_types: [glm4], config: {hidden_size: [6144]}, dtype: fp16}
measurable: true
effect: The model repeats one token without end.
remedy: |
  Serve it in {wider}.
  Or add --deep, which measures this checkpoint.
sources: [https://github.com/vllm-project/vllm/issues/17154]
