"""The YAML rules: their schema, and loading them."""
