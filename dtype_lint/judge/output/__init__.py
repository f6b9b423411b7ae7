"""Checks for the question "Does the model still do its job?": its predictions, and what rounding does to them."""
