"""From a path or a Hub id to named tensors: headers, indexes, configs, and which files form which model.

Start at `source.open_checkpoint`. A fault in a file is noted on its `Component`, and `judge/` makes a finding of it.
What the tensors mean, such as which of them are scales, belongs in `weights/`.
"""
