"""What an op is: the tensors that it reads, its width, its value, its bound, and what a scale does to it."""

from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar, NamedTuple, Protocol, TypeVar

from dtype_lint.flow.bounds.value import UNKNOWN, Value
from dtype_lint.flow.graph import Instance, Node
from dtype_lint.flow.pattern.settings import Basis
from dtype_lint.flow.pattern.step import Step
from dtype_lint.flow.rows import CannotRun, Rows, Tokens, require
from dtype_lint.numerics.formats import Array
from dtype_lint.scan.measure import Measure
from dtype_lint.weights.weight import Weight

Item = TypeVar("Item")
# Given name templates, it returns the weights under each name that is stored: one, or one for each expert.
Find = Callable[[Sequence[str]], list[list[Weight]]]


class Width(NamedTuple):
    """The number of channels of a value, or the size of one axis of a tensor."""

    size: int
    # The config keys that promise it. Empty where it comes from a stored tensor or from a default.
    keys: tuple[str, ...] = ()
    # Whether the model's code has this size under any config.
    is_fixed: bool = False

    @classmethod
    def promised(cls, size: int, basis: Basis) -> "Width":
        return cls(size, () if basis.is_assumed else tuple(basis.config_keys))


NeededShapes = Iterator[tuple[Weight, tuple[Width, ...]]]


class Passes(NamedTuple):
    """Dividing all of `inputs` by a number divides the output by it."""

    inputs: Sequence[Node | None]
    # The other inputs, which must stay as they are, and why.
    fixed: Sequence[Node | None] = ()
    reason: str = ""
    # Whether a different factor on each channel of the one input passes too, as SmoothQuant and AWQ use.
    by_channel: bool = False


class Absorbs(NamedTuple):
    """The output ignores the size of any input, and is divided by dividing the weights and biases."""

    # What the op adds to its weights before it uses them.
    offset: float = 0.0


class Undoes:
    """The output is linear in the input, so the matrix can undo a factor on the input and put one on the output."""


class Blocks(NamedTuple):
    """Neither the inputs nor the output can be divided."""

    # What a message calls the op.
    name: str


ScalingRule = Passes | Absorbs | Undoes | Blocks


class BoundContext(Protocol):
    """What `Op.bound` can use."""

    instance: Instance

    def vector(self, weights: Sequence[Weight]) -> Array | None:
        """The flattened values of one small tensor. None if there is not exactly one, or it could not be read."""

    def measure(self, node: Node, purpose: str, weights: list[Weight], make: Callable[[], Measure]) -> Array:
        """What the scan gathers of large weights. Before the scan this only asks for it, and returns zeros."""


class RunContext(Protocol):
    """What `Op.run` can use. All arrays are float32."""

    instance: Instance
    # What an `input` or `hidden_state` step gives, if the flow starts at one.
    input_rows: Array | None

    @property
    def tokens(self) -> Tokens: ...

    def vector(self, weight: Weight, width: int | None = None) -> Array:
        """A small tensor, flattened. With `width`, it has a value for each of so many channels, or one for all."""

    def bias(self, node: Node, width: int) -> Array | float:
        """The node's bias, or 0."""

    def extras(self, node: Node) -> dict[str, Array]:
        """The tensors of `Op.extra_names`, flattened."""

    def experts_to_try(self, node: Node) -> Sequence[int]:
        """Those of a route that are given some tokens whether or not the router chooses them."""

    def table_rows(self, table: Weight, ids: Array) -> Array:
        """Some rows of a large table."""

    def table(self, table: Weight, start: int, stop: int) -> Array:
        """A stretch of the rows of a large table."""

    def linear(self, node: Node, given: Rows) -> Rows:
        """The output of a linear layer, whose weights are scanned in the same reading."""

    def matrix(self, node: Node) -> Array:
        """The weight of a convolution, which is scanned in the same reading."""

    def in_threads(self, work: Callable[[Item], None], items: Sequence[Item]) -> None:
        """Share out arithmetic among the scan's threads."""


class Op(Step, kw_only=True):
    """A step that computes a value.

    A subclass needs a first field that names it, a docstring and `run`. The defaults of the rest are safe: it has
    no tensors, is as wide as its input, is a site with no bound, and blocks a scale. The docstrings of the class
    and of its `bound` become its row in docs/writing-rules.md.

    In each method, `given` has one entry for each of `operands`, or else one for the value before the step.
    """

    # What a report calls it, where its name in the pattern would not do.
    noun: ClassVar[str | None] = None
    # False for an op that starts a flow.
    takes_input: ClassVar[bool] = True
    # False for a table that other ops use. The next step then takes the value before it.
    gives_token_rows: ClassVar[bool] = True
    # Whether its main tensor is a module's `.weight`, and whether a `.bias` beside that belongs to it.
    is_module: ClassVar[bool] = True
    takes_bias: ClassVar[bool] = False
    # Whether its main tensor is too large to be read whole, as a matrix is.
    streams_weights: ClassVar[bool] = False
    # Whether it takes what the model's other parts `feed`.
    takes_features: ClassVar[bool] = False
    # Those of `extra_names` that hold whole numbers.
    integer_options: ClassVar[tuple[str, ...]] = ()

    @property
    def description(self) -> str:
        """The step's value, for a reader who has not seen the pattern."""
        return (self.name or self.keyword()).replace("_", " ")

    @property
    def can_grow(self) -> bool:
        """Whether its value can be larger than those that it was made from, which makes it a site."""
        return True

    @property
    def can_run(self) -> bool:
        """False for an op that only has a bound. A run leaves out all that depends on it."""
        return True

    @property
    def mixes_tokens(self) -> bool:
        """Whether it depends on the order of the rows, so that it needs exactly one for each token."""
        return False

    @property
    def has_weight(self) -> bool:
        """An op with no weight of its own, such as a sum, is named after its layer."""
        return bool(self.tensor_names())

    @property
    def requires_bias(self) -> bool:
        return False

    def extra_names(self) -> dict[str, str | None]:
        """Templates for the small tensors that it needs besides its main one, by the option that names each."""
        return {}

    def part_names(self) -> list[str]:
        """For an op with several outputs, their names. Each gets a node of its own."""
        return []

    def attach(self, node: Node, instance: Instance, find: Find) -> None:
        """Add the weights that are stored elsewhere. The node already has its main tensor and bias, if they exist."""

    def width(self, node: Node, given: list[Width | None]) -> Width | None:
        return given[0] if given and all(given) else None

    def needed_shapes(self, node: Node, given: Width | None, output: Width | None) -> NeededShapes:
        """The shape that each of its tensors must have. `given` is the width of its first input."""
        yield from ()

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """None."""
        return UNKNOWN

    def check_rows(self, given: list[Rows]) -> None:
        """A pattern can confuse rows that are one for each token with those that are one for each chosen expert."""
        counts = {len(rows.values) for rows in given}
        if self.mixes_tokens:
            counts.add(given[0].tokens.ids.size)
        require(len(counts) <= 1, "its inputs do not have a row for each of the same tokens")

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        """Its value in float32. Where shapes or settings do not allow one, use `require` or raise CannotRun."""
        raise NotImplementedError

    def absorbs_infinity(self, sign: int) -> bool:
        """Whether an Inf of this sign comes out as the same finite number as a large value does."""
        return False

    def scaling(self, node: Node) -> ScalingRule:
        """What dividing its inputs does. `fix` and --reference both go by this."""
        return Blocks(node.operation)


def needed_head_size(node: Node, size: int | None) -> int:
    if size is None:
        raise CannotRun(f"the pattern gives no head_size for {node.label}")
    return size


def shared_keys(widths: Sequence[Width]) -> tuple[str, ...]:
    """The config keys that promise a width which is made from all of these."""
    return tuple(key for width in widths for key in width.keys) if all(width.keys for width in widths) else ()
