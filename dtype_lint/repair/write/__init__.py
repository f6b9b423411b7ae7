"""Writing a copy of a checkpoint with some edits, without harm to the source. Start at draft.py.

The code here applies edits and chooses the files to copy. It knows nothing of the findings that led to the edits.
"""
