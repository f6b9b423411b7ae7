"""`dtype-lint test`: the cases that show when a rule fires, and when it does not."""
