"""Turning a finished comparison into findings, and into the summary of the report. Nothing here reads a file."""
