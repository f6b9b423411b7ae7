"""The ways in which a probe ends early."""

from dtype_lint.results.findings import Peak


class CannotProbe(Exception):
    """The model, or one kind of input, cannot be run. The message says why."""


class NonFiniteOutput(Exception):
    """The model ran, and its output holds NaN or Inf even in float32."""

    def __init__(self, first: Peak) -> None:
        self.first = first
