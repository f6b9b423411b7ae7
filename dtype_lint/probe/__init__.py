"""Real inputs through the real weights, one module at a time.

Only this package imports torch and transformers; `request` and `result` do not.
"""
