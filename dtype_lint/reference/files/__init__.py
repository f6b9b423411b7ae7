"""Comparing the config, the tokenizer and the other files that decide what a model does."""
