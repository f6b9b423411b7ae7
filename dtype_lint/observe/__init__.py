"""What the run and the probe share: their inputs, and the form of what they saw."""
