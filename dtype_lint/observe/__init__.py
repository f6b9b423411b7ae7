"""Sending inputs through a model, to see how large its values really get.

There are two engines: `run/` follows a pattern in numpy, and `probe/` runs the model's class in torch. The files here
are what both share: the inputs, the tokenizer, the chat template, and the `Observation` that each returns.
"""
