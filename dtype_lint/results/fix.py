"""What `fix` returns. This type is also its JSON."""

from typing import Literal

from msgspec import Struct

from dtype_lint.results.findings import FailOn, Finding, Report
from dtype_lint.results.outputs import OutputSummary
from dtype_lint.results.repairs import Repair

# written: the folder was written. planned: this was a dry run. unchanged: there was no repair to make.
# rejected: the repaired model did not pass verification, so nothing was kept.
FixOutcome = Literal["written", "planned", "unchanged", "rejected"]
# copy: it holds the weights again, without the repairs. outside: it leads out of the model's folder.
LeftOut = Literal["copy", "outside", "broken-link"]


class OutputCheck(Struct, frozen=True, kw_only=True):
    """The model's outputs after some repairs, against its outputs before them."""

    after: Literal["corrections", "rescale"]
    outputs: OutputSummary
    # The largest relative error that is accepted.
    tolerance: float
    # The model that was run, where the source has several.
    component: str = ""
    # Where the model was run as certain engines compute it: in which, as in "vLLM on a GPU without FP8".
    served_by: str | None = None

    @property
    def moved_too_far(self) -> bool:
        error = self.outputs.relative_error
        return error is not None and not error <= self.tolerance


class FixResult(Struct, frozen=True, kw_only=True):
    schema_version: Literal[1]
    tool_version: str
    outcome: FixOutcome
    output_dir: str
    # The check of the source, and that of the repaired model if one was made.
    before: Report
    after: Report | None = None
    repairs: list[Repair] = []
    output_checks: list[OutputCheck] = []
    rejected_because: str | None = None
    # The errors and warnings that the written folder has, or else those of the source that no planned repair removes.
    remaining: list[Finding] = []
    # The parts of the source that no input went through, so nothing was measured there.
    not_run: list[str] = []
    # Files of the source that were not copied, and the reason for each.
    left_out: list[str] = []
    left_out_because: dict[str, LeftOut] = {}
    # Files of weights that were copied as they are, and that nothing checked.
    unchecked_files: list[str] = []
    # The READMEs whose table from `card` was taken out, because it described the source.
    removed_cards: list[str] = []
    # What shows that the edits are right, besides `output_checks`, and what nothing could show. Each is a sentence.
    confirmed: list[str] = []
    unverified: list[str] = []

    def fails(self, on: FailOn = "error") -> bool:
        """Whether the command exits 1."""
        if self.outcome == "planned":
            return any(finding.severity == "error" or on != "error" for finding in self.remaining)
        if on == "unproven" and self.unverified:
            return True
        return self.outcome == "rejected" or (self.after or self.before).fails(on)
