id: empty-tensor
summary: A parameter was saved with no values
evidence: stored
explanation: |
  DeepSpeed ZeRO-3 and FSDP split each parameter among the GPUs, and can leave a placeholder of shape [0] in its place.
  A save that does not gather the parameters first writes those placeholders. This happens to adapters too.
  Markers that are empty on purpose, such as ComfyUI's scaled_fp8, are not reported.
effect_of: [empty-tensor]
outcomes:
  ungathered:
    severity: error
    message: "{tensor} is empty"
    how: "Its shape is {stored}. Empty parameters in this model: {count}."
    effect: Loading fails with a size mismatch. The trained values are not in this file.
    fix: >-
      Save it again with the parameters gathered: in ZeRO-3 set stage3_gather_16bit_weights_on_model_save, and in FSDP
      use a full state dict.

      Or run DeepSpeed's zero_to_fp32.py on the training checkpoint.
