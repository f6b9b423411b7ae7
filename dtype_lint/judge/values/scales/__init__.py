"""Checks of the scales of a checkpoint that is already quantized, one file for each way in which they go wrong."""
