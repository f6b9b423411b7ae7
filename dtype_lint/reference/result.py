"""A reference, and what comparing each model with it found."""

from collections.abc import Mapping, Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from dtype_lint.checkpoint.checkpoint import Checkpoint
from dtype_lint.reference.files.folder_pair import FileComparison
from dtype_lint.reference.weights.differences import WeightComparison
from dtype_lint.results.findings import Skipped
from dtype_lint.results.outputs import OutputSummary
from dtype_lint.util.text import some
from dtype_lint.weights.resolve import Model


class ReferenceComparison(Struct, frozen=True, kw_only=True):
    reference: Model
    weights: WeightComparison
    outputs: OutputSummary
    files: FileComparison

    @property
    def gaps(self) -> list[Skipped]:
        """What was not compared. If no outputs were compared at all, `outputs` says so and this list does not."""
        left_out = self.outputs.left_out
        reason = f"the outputs were not compared with the reference's on {some(left_out)}" if left_out else None
        return [*self.weights.gaps, *self.files.gaps, *([Skipped("your prompts", reason)] if reason else [])]


class Reference(Struct, frozen=True):
    checkpoint: Checkpoint
    # For each model of the source that has one, its model in the reference.
    models: Mapping[Model, Model]
    is_the_source: bool
    # By the source's model. They are added as they finish, so that a failed read does not lose the earlier ones.
    comparisons: dict[Model, ReferenceComparison] = field(default_factory=dict)

    def only_for(self, models: Sequence[Model]) -> "Reference":
        comparisons = {model: comparison for model, comparison in self.comparisons.items() if model in models}
        return replace(self, comparisons=comparisons)
