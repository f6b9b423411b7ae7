id: misaligned-f32-arm64
summary: The F32 tensors are not 4-byte aligned in their file, which is reported to give NaN on arm64 CPUs
explanation: |
  Old writers did not pad the safetensors header. transformers 5 maps the file into memory without copying it, and
  PyTorch's matmul on an arm64 CPU then reads the misaligned values wrongly. Moving the model to a GPU or casting
  it to another dtype makes an aligned copy.
when:
  dtype: fp32
  misaligned_f32: true
  except_engines: [vllm, sglang]
  only_with: the model runs on an arm64 CPU, such as Apple silicon or AWS Graviton, and not on a GPU
effect: Expect NaN outputs or a bus error when the model runs on the CPU.
remedy: |
  Save the file again with a current safetensors library, which pads the header.
  Or clone each weight after loading.
sources:
  - https://github.com/vectorize-io/hindsight/pull/4020
  - https://github.com/pytorch/pytorch/issues/191238
