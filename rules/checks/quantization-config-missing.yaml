id: quantization-config-missing
summary: The weights are quantized, but config.json has no quantization_config
evidence: stored
explanation: |
  Engines learn from the config that a checkpoint is quantized, and do not look at the tensors for that. The settings
  may also be in hf_quant_config.json, quantize_config.json or quant_config.json, or under MLX's `quantization` key.
  Nothing is reported for weights with no config.json, for a part of a model, or for ComfyUI's formats.
outcomes:
  missing:
    severity: error
    message: "{file} has no quantization_config, but the checkpoint holds {weights}"
    how: For example, {codes} is stored as {dtype}, with its scales in {scale}.
    effect: >-
      Loading fails, or the model gives garbage. The engine builds unquantized layers, and runs on unscaled or newly
      initialized weights.
    fix: >-
      Copy quantization_config back from the quantizer's own output. It is usually lost when a merge or a
      conversion saves the config again, or when config.json is copied from the unquantized model.
