"""Comparing the weights, and explaining their differences. "Ours" is the checkpoint's, and "theirs" the reference's.

matching.py pairs the weights, and whole_model.py leads through the other steps: measure.py fits factors to each pair,
cancelling.py finds the factors that cancel between neighbours, and diagnosis.py gives what is left a cause.
"""
