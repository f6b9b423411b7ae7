"""The run: text goes through a pattern's graph in numpy, as the engine will round it.

`runner` sends a little through while the scan reads the weights, and `deep` much more afterwards. `observer` records
what they compute. The arithmetic of each op is in `flow/ops/`.
"""
