"""Checks of what the GPU and the engine do to a checkpoint that is sound in itself."""
