"""The tables in `rules/` that describe the world: tensor names, GPUs, engines and loaders."""
