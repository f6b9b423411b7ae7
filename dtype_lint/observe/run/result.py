"""The way in which a run ends early."""


class CannotRun(Exception):
    """The checkpoint or its config does not allow it. The message says why."""
