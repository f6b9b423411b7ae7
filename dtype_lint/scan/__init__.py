"""One streaming pass over the weights, which reduces each to the few numbers that the checks need."""
