"""Sending inputs through a model: the run in numpy, the probe in torch, and what they share."""
