- name: the tokenizer names another end token
  base: mlx-families/gpt2/source
  reference: mlx-families/gpt2/source
  files: {tokenizer_config.json: {eos_token: '!'}}
  fires: {severity: warning, outcome: setting}
- name: the same end token in the older form
  base: mlx-families/gpt2/source
  reference: mlx-families/gpt2/source
  files: {tokenizer_config.json: {eos_token: {__type: AddedToken, content: <eos>}}}
  options: {run: false}
  verdict: unproven
