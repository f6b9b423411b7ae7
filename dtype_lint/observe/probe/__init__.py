"""The probe: running real inputs through the real weights, which are read one at a time.

Only this package imports torch and transformers. `request` and `result` can be imported without them.
"""
