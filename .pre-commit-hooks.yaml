- id: dtype-lint
  name: dtype-lint
  description: Check checkpoints for overflow, NaN and broken scales.
  entry: dtype-lint check --output-format concise
  language: python
  # pre-commit hides deleted files from a hook, and a lost shard or tokenizer must stop the commit.
  always_run: true
  # This applies only with `always_run: false`: weights, and the files that decide what they do or how they are checked.
  files: \.(safetensors|jsonl?|toml|ya?ml|jinja|txt|model|tiktoken)$
  # A shard cannot be judged alone. Name the folders in `args`, or in the config's `sources`.
  pass_filenames: false
  require_serial: true
