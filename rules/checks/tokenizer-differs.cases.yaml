- name: the tokenizer names another end token
  base: mlx-families/gpt2/source
  reference: mlx-families/gpt2/source
  files: {tokenizer_config.json: {eos_token: '!'}}
  fires: {severity: warning, outcome: setting}
- name: a tokenizer as mlx-lm saved it again
  base: mlx-families/gpt2/mlx
  reference: mlx-families/gpt2/source
  options: {run: false}
  verdict: unproven
