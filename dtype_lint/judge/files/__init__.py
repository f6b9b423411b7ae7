"""Checks for the question "Would a loader get a whole model?": of the files, the configs and the tensors' names."""
