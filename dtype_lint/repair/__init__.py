"""`fix`: repairing a checkpoint in a new folder. fix.py leads through the stages, and each stage has a folder.

plan/ finds a repair for each finding, estimate/ works out the values of lost scales, write/ makes the copy, and
verify/ decides whether to keep it. Only plan/ is used by `check` too.
"""
