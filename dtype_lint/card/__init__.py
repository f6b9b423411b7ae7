"""The table of verdicts in a model card: writing it, keeping it up to date, and taking it out of a README."""
