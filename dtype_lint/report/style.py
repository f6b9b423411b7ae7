"""What a renderer may know besides the results."""

import re
from collections.abc import Mapping

from msgspec import Struct, field

from dtype_lint.results.findings import FailOn, Report
from dtype_lint.rulebook.load import Rulebook

_COLOURS = {
    **dict.fromkeys(("error", "fail"), "1;31"),
    **dict.fromkeys(("warning", "warn", "unverified"), "1;33"),
    **dict.fromkeys(("note", "unproven"), "1;36"),
    **dict.fromkeys(("pass", "repaired"), "1;32"),
    "bold": "1",
    "dim": "2",
}


class Style(Struct, frozen=True):
    rules: Rulebook = field(default_factory=Rulebook)
    fail_on: FailOn = "error"
    colour: bool = False
    width: int = 80
    verbose: bool = False
    # What the user typed, without secrets. None when the check was started from Python.
    command: str | None = None
    # The sources for which a config sets another gate.
    fail_on_by_source: Mapping[str, FailOn] = field(default_factory=dict)

    def gate(self, report: Report) -> FailOn:
        return self.fail_on_by_source.get(report.source, self.fail_on)

    def paint(self, text: str, role: str | None = None) -> str:
        return f"\x1b[{_COLOURS.get(role or text, _COLOURS['bold'])}m{text}\x1b[0m" if self.colour else text


def safe_for_logs(text: str) -> str:
    """CI runners obey a line that starts with `::`, and `##[` anywhere. A tensor's name can hold either."""
    return (
        re.sub(r"^([ \t]*)::", r"\1\\::", text, flags=re.MULTILINE)
        .replace("##[", "##\\[")
        .replace("##vso[", "##vso\\[")
    )
