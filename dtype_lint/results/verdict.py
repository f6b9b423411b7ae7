"""The one function that gives a verdict."""

from collections.abc import Mapping, Sequence

from dtype_lint.results.findings import Finding, Verdict
from dtype_lint.results.questions import QUESTIONS, Question, QuestionName


def verdict_of(
    questions: Mapping[QuestionName, Question], reported: Sequence[Finding], silenced: Sequence[Finding]
) -> Verdict:
    """Silencing an error or a warning stops it from failing a gate, but the checkpoint can then no longer pass."""
    severities = {finding.severity for finding in reported}
    if "error" in severities:
        return "fail"
    if "warning" in severities:
        return "warn"
    is_answered = all(questions[name].state != "open" for name in QUESTIONS)
    return "pass" if is_answered and all(finding.severity == "note" for finding in silenced) else "unproven"
