"""All that collecting and judging know of --reference. The folder `reference/` implements it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Protocol

from dtype_lint.collect.downloads import Downloads
from dtype_lint.flow.graph import Instance
from dtype_lint.flow.serving import Serving
from dtype_lint.observe.run.passes import MakePasses
from dtype_lint.results.findings import Finding, ReferenceSummary, Skipped
from dtype_lint.results.outputs import OutputSummary
from dtype_lint.scan.scanner import Scanner
from dtype_lint.settings.deployment import Deployment
from dtype_lint.settings.options import Setup
from dtype_lint.storage.store import Store
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight

if TYPE_CHECKING:
    from dtype_lint.collect.facts import Facts


class OpenReference(Protocol):
    """The first three methods read files, and are for collecting. The others give what `compare` found."""

    def prepare(
        self,
        model: Model,
        chosen: Sequence[Weight],
        instances: Sequence[Instance],
        servings: Mapping[Serving, Deployment],
    ) -> MakePasses:
        """Returns the passes for the model's short run, which do as much of the comparison as they can on the way.

        `chosen` are the weights that --include and --exclude leave. Outputs are compared for each serving.
        """

    def compare(self, model: Model, scanner: Scanner) -> None:
        """Does the rest."""

    def confirm_unchanged(self) -> None: ...

    def as_served(self, servings: Mapping[Model, Serving]) -> "OpenReference":
        """With the outputs of these servings."""

    def outputs(self, model: Model) -> OutputSummary | None:
        """None for a model that was not compared."""

    def gaps(self, models: Sequence[Model]) -> Iterable[Skipped]: ...

    def findings(self, facts: "Facts") -> Iterable[Finding]: ...

    def summary(self, facts: "Facts") -> ReferenceSummary: ...

    def remarks(self) -> Iterable[str]: ...


# The store and the models that it takes are those of the source, and not of the reference.
ReferenceOpener = Callable[[Setup, Store, list[Model], Downloads, Executor], OpenReference]
