"""Working out values for lost scales, for `--unsafe-fixes`. Each kind of estimate has a file.

plan/scale_estimates.py decides which scales get an estimate. The code here reads the tensors and does the arithmetic.
"""
