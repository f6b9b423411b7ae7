"""The real value of each step of a flow on a little text, in numpy, while the scan reads the weights."""
