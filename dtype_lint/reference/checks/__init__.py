"""The findings and the summary that a comparison gives."""
