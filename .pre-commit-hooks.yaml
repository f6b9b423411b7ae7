- id: dtype-lint
  name: dtype-lint
  description: Check checkpoints for overflow, NaN and broken scales.
  entry: dtype-lint check --output-format concise
  language: python
  files: (\.safetensors(\.index\.json)?|config\.json)$
  # A shard cannot be judged alone. Name the folders in `args`, or in the config's `sources`.
  pass_filenames: false
  require_serial: true
