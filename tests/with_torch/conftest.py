import importlib.util

# The core's environment has no torch, on purpose.
collect_ignore_glob = [] if importlib.util.find_spec("torch") else ["*"]
