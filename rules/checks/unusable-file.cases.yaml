- name: a tokenizer.json that defines nothing
  base: quantized/llama-bf16
  files: {tokenizer.json: {}}
  fires: {severity: error, outcome: damaged}
- name: the settings of a tokenizer that is gone
  base: quantized/llama-bf16
  files: {tokenizer_config.json: {tokenizer_class: LlamaTokenizer}}
  fires: {severity: error, outcome: absent}
- name: a pooling step with no settings
  base: quantized/llama-bf16
  files: {modules.json: [{path: 1_Pooling, type: sentence_transformers.models.Pooling}]}
  fires: {severity: error, outcome: absent}
- name: generation settings that are not an object
  base: quantized/llama-bf16
  files: {generation_config.json: []}
  fires: {severity: warning, outcome: ignored}
- name: a step that has no files
  base: quantized/llama-bf16
  files: {modules.json: [{path: 2_Normalize, type: sentence_transformers.models.Normalize}]}
  verdict: unproven
