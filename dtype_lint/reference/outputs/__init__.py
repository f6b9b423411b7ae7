"""Comparing what two models give for the same inputs. `fix` uses this too, to verify a copy.

run_both.py runs them, in numpy or by the probe (from_probe.py). `observe/outputs/` measures the difference.
"""
