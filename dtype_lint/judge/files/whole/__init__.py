"""Checks that the tensors make the whole model that the config describes. They need no scan."""
