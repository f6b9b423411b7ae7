- name: the tokenizer of a larger model
  base: quantized/llama-bf16
  files: {tokenizer.json: {model: {type: WordLevel, unk_token: a, vocab: {a: 0, z: 299}}}}
  fires: {severity: error, outcome: learnt, count: 44}
- name: an end token that was added without a resize
  base: quantized/llama-bf16
  files: {tokenizer_config.json: {added_tokens_decoder: &added {"256": {content: <end>}}, eos_token: <end>}}
  fires: {severity: error, module: model.embed_tokens}
- name: a token of the chat template
  base: quantized/llama-bf16
  files: {tokenizer_config.json: {added_tokens_decoder: *added, chat_template: "{{ messages[0].content }}<end>"}}
  fires: {severity: warning}
- name: an added token that nothing uses
  base: quantized/llama-bf16
  files: {tokenizer_config.json: {added_tokens_decoder: *added}}
  fires: {severity: note}
- name: more rows than tokens
  base: quantized/llama-bf16
  files: {tokenizer.json: {model: {type: WordLevel, unk_token: a, vocab: {a: 0, z: 199}}}}
  verdict: unproven
