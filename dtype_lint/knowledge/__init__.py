"""The tables in `rules/` that describe the world: tensor names, model anatomy, GPUs, engines and loaders.

Each table has a module here with its types and its look-ups, and the YAML file explains the fields.
Checks, patterns and advisories are rules, which a user can add to, and `rulebook/` loads those.
"""
