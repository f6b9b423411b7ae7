# What engines do with an adapter that they serve beside its base, without merging it.
# `accepts` has the values that an engine takes for a setting of adapter_config.json, besides leaving it unset or empty.
# Of a list, it must take every item.

# lora/peft_helper.py
vllm:
  seen_in: vLLM 0.35.0
  accepts:
    use_dora: []
    lora_bias: []
    bias: [none]
    modules_to_save: [classifier, score]
    init_lora_weights: [true, gaussian, eva, orthogonal, mica, lora_ga]
    alora_invocation_tokens: []
    layer_replication: []
    use_bdlora: []
    use_qalora: []
# srt/lora/lora.py, and validate_new_adapter in srt/lora/lora_manager.py
sglang:
  seen_in: SGLang 1.0.1
  accepts:
    peft_type: [LORA]
    use_dora: []
  # It multiplies every LoRA by lora_alpha / r, whatever use_rslora, rank_pattern and alpha_pattern say.
  has_one_scale: true
