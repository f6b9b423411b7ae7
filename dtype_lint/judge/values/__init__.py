"""Checks for the question "Does every stored value and scale fit?". They judge what the scan found."""
