"""What comparing one model with its reference found."""

from dataclasses import dataclass

from dtype_lint.compare.file_result import FileComparison
from dtype_lint.compare.weight_result import WeightComparison
from dtype_lint.results.findings import Skipped
from dtype_lint.results.outputs import OutputSummary
from dtype_lint.util.text import some
from dtype_lint.weights.resolve import Model


@dataclass(frozen=True, kw_only=True)
class ReferenceComparison:
    reference: Model
    weights: WeightComparison
    outputs: OutputSummary
    files: FileComparison

    @property
    def gaps(self) -> list[Skipped]:
        """All that was not compared, but for outputs that were not compared at all."""
        left_out = self.outputs.left_out
        reason = f"the outputs were not compared with the reference's on {some(left_out)}" if left_out else None
        return [*self.weights.gaps, *self.files.gaps, *([Skipped("your prompts", reason)] if reason else [])]
