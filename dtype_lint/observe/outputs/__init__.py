"""What a model gives for some inputs (job.py), and how far that is from what another gives (distance.py).

The other is the reference, the same model without rounding, or the source of a repaired copy.
"""
