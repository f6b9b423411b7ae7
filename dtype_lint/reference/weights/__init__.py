"""Comparing the weights, and explaining their differences."""
