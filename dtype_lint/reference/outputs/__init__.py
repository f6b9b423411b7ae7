"""Comparing what the two models give for the same inputs."""
