"""Comparing the config, the tokenizer and the other files that decide what a model does.

Start at model_folder.py. Each comparison reports its differences to a `FolderPair`.
"""
