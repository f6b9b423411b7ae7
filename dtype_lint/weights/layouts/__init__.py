"""One file for each way of storing a weight. A layout is registered by the tool that writes it, in `tools/`."""
