"""Which stored tensors form a weight, how to decode its rows, and what the config says of it."""
