"""The run: a little text goes through a pattern's graph in numpy, while the scan reads the weights.

`runner` drives it, and `observer` records what it computes. The arithmetic of each op is in `flow/ops/`.
"""
