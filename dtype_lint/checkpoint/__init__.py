"""From a path or a Hub id to named tensors and their bytes."""
