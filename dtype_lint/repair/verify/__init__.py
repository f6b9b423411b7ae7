"""Deciding whether a repaired copy is kept.

same_outputs.py runs the copy beside its source. confirm.py tests corrections and estimates, which are meant to change
the outputs. dependents.py looks for other files that a rescale would break. verification.py holds what they show.
"""
