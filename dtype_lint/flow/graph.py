"""A pattern's steps, bound to one model's weights."""

from dataclasses import dataclass, field

from dtype_lint.flow.pattern import steps
from dtype_lint.flow.pattern.schema import Pattern
from dtype_lint.flow.pattern.settings import Basis, Settings
from dtype_lint.weights.misfit import Misfit
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight

# These give no more than they take, or no more than 1.
NEVER_GROWS = (
    *("relu", "relu6", "leaky_relu", "silu", "swish", "mish", "linear", "quick_gelu"),
    *("gelu", "gelu_new", "gelu_fast", "gelu_python", "gelu_pytorch_tanh", "gelu_accurate", "gelu_10"),
)
SATURATING = ("tanh", "sigmoid")
_ONLY_MOVES = steps.Input | steps.Split | steps.Join | steps.Route | steps.Attention | steps.Either | steps.ScoreBias
_OPERATIONS = (
    *((steps.Affine, "linear"), (steps.Norm, "norm"), (steps.Embedding, "embedding"), (steps.Add, "add")),
    *((steps.Multiply, "multiply"), (steps.Mix, "sum of experts"), (steps.Rope, "rotary embedding")),
)


@dataclass(eq=False)
class Node:
    # With its formulas worked out.
    step: steps.Step
    inputs: list["Node | None"]
    # The module that holds the value: the step's own, or else its layer.
    module: str
    layer: str | None
    weights: list[Weight] = field(default_factory=list)
    # Biases, or a standardization's scale.
    companions: list[Weight] = field(default_factory=list)
    # The tensors of `Step.extra_names`.
    extras: dict[str, Weight] = field(default_factory=dict)
    # Whether a tensor that it needs is absent, cannot be decoded, or is left out by --include or --exclude.
    missing: bool = False
    # The names of those that are absent.
    absent: list[str] = field(default_factory=list)
    # Whether its weights are stored as [inputs, outputs].
    transposed: bool = False
    # What its number of outputs, or its size, was worked out from.
    size_basis: Basis = field(default_factory=Basis)
    # Which part of a split this is.
    part: int = 0
    # Its place in its instance's nodes.
    index: int = 0

    @property
    def is_anonymous(self) -> bool:
        """Whether the step has no weight of its own, as a sum has none, so that it is named after its layer."""
        return not self.step.tensor_names() or getattr(self.step, "size_of", None) is not None

    @property
    def label(self) -> str:
        return f"{self.module} ({self.step.description})".lstrip() if self.is_anonymous else self.module

    @property
    def operation(self) -> str:
        """What the step does, in a word or two."""
        for kind, words in _OPERATIONS:
            if isinstance(self.step, kind):
                return words
        return self.step.description

    @property
    def is_site(self) -> bool:
        """Whether the node holds a value that can be larger than those it was made from, in the model's dtype."""
        if self.step.in_fp32:
            return False
        if isinstance(self.step, steps.Activation):
            return self.step.activation not in (*NEVER_GROWS, *SATURATING) or bool(self.step.plus)
        return not isinstance(self.step, _ONLY_MOVES)

    @property
    def all_weights(self) -> list[Weight]:
        return [*self.weights, *self.companions, *self.extras.values()]


@dataclass(eq=False)
class Instance:
    """One pattern at one prefix."""

    pattern: Pattern
    model: Model
    prefix: str
    settings: Settings
    nodes: list[Node] = field(default_factory=list)
    # The layers that the config promises and that have no tensor at all.
    absent_layers: list[str] = field(default_factory=list)
    # Where the checkpoint is not what the pattern and the config describe.
    misfits: list[Misfit] = field(default_factory=list)
    # Why the model may not compute what the pattern says. Its bounds can then find faults, but prove nothing.
    doubt: str | None = None
    # Why the flow cannot be run.
    obstacle: str | None = None

    @property
    def key(self) -> tuple[str, str, str]:
        return self.model.component.prefix, self.pattern.id, self.prefix

    @property
    def weights(self) -> set[Weight]:
        return {weight for node in self.nodes for weight in node.all_weights}

    def module_outputs(self) -> set[Node]:
        """The nodes whose value is the output of a module of that name, whatever code implements the model."""
        # A gated norm multiplies its result by the gate before it returns it.
        gated = {node.module for node in self.nodes if isinstance(node.step, steps.Multiply)}
        return {
            node
            for node in self.nodes
            if isinstance(node.step, steps.Affine | steps.Norm) and not node.is_anonymous and node.module not in gated
        }

    def consumers(self) -> dict[Node | None, list[Node]]:
        takers: dict[Node | None, list[Node]] = {node: [] for node in (None, *self.nodes)}
        for node in self.nodes:
            for source in node.inputs:
                takers[source].append(node)
        return takers
