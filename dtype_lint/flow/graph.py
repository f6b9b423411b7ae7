"""A pattern's steps, bound to one model's weights."""

from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct, field

from dtype_lint.flow.pattern.schema import Pattern
from dtype_lint.flow.pattern.settings import Basis, Settings
from dtype_lint.weights.misfit import Misfit
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight

if TYPE_CHECKING:
    from dtype_lint.flow.ops.base import Op


class Node(Struct, eq=False):
    # With its formulas worked out.
    op: "Op"
    inputs: list["Node | None"]
    # The module that holds the value: the step's own, or else its layer.
    module: str
    layer: str | None
    weights: list[Weight] = field(default_factory=list)
    biases: list[Weight] = field(default_factory=list)
    # The tensors of `Op.extra_names`.
    extras: dict[str, Weight] = field(default_factory=dict)
    # Whether a tensor that it needs is absent, cannot be decoded, or is left out by --include or --exclude.
    missing: bool = False
    # The names of those that are absent.
    absent: list[str] = field(default_factory=list)
    # Whether its weights are stored as [inputs, outputs].
    transposed: bool = False
    # What its number of outputs, or its size, was worked out from.
    size_basis: Basis = field(default_factory=Basis)
    # Whether nothing that the model returns depends on it, as on the layers of a tower after those that are used.
    is_unused: bool = False
    # Which of its op's outputs this is, as for a split.
    part: int = 0
    # Its place in its instance's nodes.
    index: int = 0

    @property
    def label(self) -> str:
        return self.module if self.op.has_weight else f"{self.module} ({self.op.description})".lstrip()

    @property
    def operation(self) -> str:
        """What the step does, in a word or two."""
        return self.op.noun or self.op.description

    @property
    def smoothed_weights(self) -> list[Weight]:
        """Those of a linear layer that first multiply its input by a factor for each channel."""
        return [weight for weight in self.weights if weight.scale("smoothing")]

    @property
    def is_site(self) -> bool:
        """Whether the node holds a value that can be larger than those it was made from, in the model's dtype."""
        return self.op.can_grow and not (self.op.in_fp32 or self.is_unused)

    @property
    def all_weights(self) -> list[Weight]:
        return [*self.weights, *self.biases, *self.extras.values()]


class Trust(NamedTuple):
    """What the match of a pattern is good for. `flow.trust.assess` decides it."""

    # Why the model may not compute what the pattern says. Its bounds can then find faults, but prove nothing.
    doubt: str | None
    # Why the flow cannot be run.
    obstacle: str | None

    @property
    def can_prove(self) -> bool:
        return self.doubt is None

    @property
    def can_run(self) -> bool:
        return self.obstacle is None


_NOT_ASSESSED = Trust("the match was not assessed", "the match was not assessed")


class Instance(Struct, eq=False):
    """One pattern at one prefix."""

    pattern: Pattern
    model: Model
    prefix: str
    settings: Settings
    nodes: list[Node] = field(default_factory=list)
    # The layers that the config promises and that have no tensor at all.
    absent_layers: list[str] = field(default_factory=list)
    # Why each formula that the bounds or the run need has no value for this config.
    unresolved: list[str] = field(default_factory=list)
    # Where the checkpoint is not what the pattern and the config describe.
    misfits: list[Misfit] = field(default_factory=list)
    trust: Trust = _NOT_ASSESSED
    # The other parts of the model whose features it takes.
    fed_by: list["Instance"] = field(default_factory=list)
    # For a draft layer, the model whose last hidden state it takes.
    drafts_for: "Instance | None" = None

    @property
    def key(self) -> tuple[str, str, str]:
        return self.model.component.prefix, self.pattern.id + (" draft" if self.drafts_for else ""), self.prefix

    @property
    def weights(self) -> set[Weight]:
        return {weight for node in self.nodes for weight in node.all_weights}

    def consumers(self) -> dict[Node | None, list[Node]]:
        takers: dict[Node | None, list[Node]] = {node: [] for node in (None, *self.nodes)}
        for node in self.nodes:
            for source in node.inputs:
                takers[source].append(node)
        return takers
