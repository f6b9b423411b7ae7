"""Deciding whether a repaired copy is kept."""
