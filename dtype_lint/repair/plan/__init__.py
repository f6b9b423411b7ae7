"""Planning the repairs for findings, from the facts alone: a planner reads no tensor and writes nothing.

A planner is a module with a function `plan`, listed in planners.py. offer.py has the answers that it can give.
"""
