"""Checks for the question "Does every intermediate value fit fp16?". They judge bounds and measured peaks."""
