"""Writing a copy of a checkpoint with some edits."""
