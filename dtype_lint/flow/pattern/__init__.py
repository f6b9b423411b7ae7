"""The pattern language: its steps, blocks and formulas, and reading them from YAML."""
