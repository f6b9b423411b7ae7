"""One file for each kind of check. Each turns what the scan saw into findings; the words are in `rules/checks`."""
