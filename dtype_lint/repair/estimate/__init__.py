"""Working out values for scales that are lost, for `--unsafe-fixes`."""
