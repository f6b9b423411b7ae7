"""The five questions that a verdict answers. This type is part of the JSON report."""

from typing import Literal

from msgspec import Struct

QuestionName = Literal["files", "values", "overflow", "output", "reference"]
QUESTIONS: tuple[QuestionName, ...] = ("files", "values", "overflow", "output", "reference")


class Question(Struct, frozen=True, kw_only=True):
    """It starts open, and only a check that finished closes it."""

    state: Literal["open", "closed", "not-asked"] = "open"
    # Why it is open or was not asked, or else what closed it.
    reason: str
    # How many errors and warnings bear on it, silenced ones included. The answer is yes only if there are none.
    faults: int = 0
    # A command that can close it, where there is one.
    command: str | None = None
