"""From the facts to a report. The checks are in one folder for each question, and none touches the disk."""
