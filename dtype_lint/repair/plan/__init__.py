"""Planning the repairs for findings. Like a check, a planner looks only at the facts."""
