"""Checks that the tensors' names and shapes make the model that the config describes. They read no tensor's values.

`combine.py` runs them all. They share `fault.py`, `outline.py` and `layer_counts.py`, and each other file is a check.
"""
