"""The steps of a pattern's flow, as written in YAML. A step's first field is its op."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

Name = Annotated[str, Meta(min_length=1, max_length=500)]
Names = Annotated[list[Name], Meta(min_length=1)]
Conditions = dict[str, bool | int | str]
Count = Annotated[int, Meta(gt=0, le=1 << 40)]
Sizes = list[Annotated[int, Meta(ge=0, le=1 << 40)]]
Epsilon = Annotated[float, Meta(ge=0, le=1)]

WIDTH_POWERS = {"sqrt_width": 0.5, "inverse_sqrt_width": -0.5}


class Step(Struct, kw_only=True, forbid_unknown_fields=True):
    source: str | None = field(name="from", default=None)
    name: str | None = field(name="as", default=None)
    optional: bool = False
    skip_if: Conditions = {}
    when: bool = True
    # The module whose code does a step that has no weight, where that is not the layer itself.
    held_by: Name | None = None
    # Whether the model's own code computes this value in fp32 and never casts it, so that it cannot overflow fp16.
    in_fp32: bool = False
    # The options that were written as formulas, by field. The parser fills it in.
    formulas: dict[str, Any] = {}

    @property
    def description(self) -> str:
        """The step's value, for a reader who has not seen the pattern."""
        return (self.name or self.__struct_fields__[0]).replace("_", " ")

    def tensor_names(self) -> list[str]:
        """Templates for the step's main tensor, best first. Empty when it has none."""
        return []

    def extra_names(self) -> dict[str, str]:
        """Templates for the small tensors that the step needs besides, by the option that names each."""
        return {}

    def operands(self) -> list[str]:
        """The named values that the step takes in place of the one before it."""
        return []

    def _given(self, *options: str) -> dict[str, str]:
        return {option: template for option in options if (template := getattr(self, option))}


class Input(Step):
    """The start of a flow: `pixels` in [0, 1], `image` as the processor normalizes it, or `any`."""

    input: Literal["pixels", "image", "any"]


class Embedding(Step):
    """A row of a stored table."""

    embedding: Name | Names
    # Config keys, such as vision_config, which mean that other vectors can take a row's place.
    replaced_if: list[str] = []
    of: Literal["tokens", "decoder_tokens", "positions", "segments"] = "tokens"
    # The row of the first position, or the token that a decoder starts with.
    first: int = 0
    outputs: Count | None = None

    def tensor_names(self) -> list[str]:
        return listed(self.embedding)


class RmsNorm(Step):
    """RMSNorm. A gain shorter than the value applies to each head. `null` is a norm with no gain."""

    rms_norm: Name | None
    gain_offset: float = 0.0
    size_of: Name | None = None
    epsilon: Epsilon = 1e-6
    # The epsilon that these engines use instead. `fix` verifies a rescale with both.
    engine_epsilon: Epsilon | None = None
    engines: list[str] = []
    # How many values are normalized together, where that is not all of them.
    size: Count | None = None

    def tensor_names(self) -> list[str]:
        return listed(self.rms_norm or self.size_of)


class LayerNorm(Step):
    """LayerNorm."""

    layer_norm: Name
    gain_offset: float = 0.0
    epsilon: Annotated[float, Meta(gt=0)] = 1e-5
    size: Count | None = None
    needs_bias: bool = False

    def tensor_names(self) -> list[str]:
        return [self.layer_norm]


class Affine(Step):
    """A linear layer, a patch convolution, or the same layer of several experts."""

    affine: Name | Names
    transposed: bool = False
    bias: Name | None = None
    tied_to: Name | Names | None = None
    final: bool = False
    outputs: Count | None = None
    needs_bias: bool = False
    # Whether it reads only the first token of each input, as a pooler does.
    first_token: bool = False
    # For a language head: whether its output at a position scores the next token, or the one there.
    predicts: Literal["next_token", "own_token"] | None = None

    def tensor_names(self) -> list[str]:
        return listed(self.affine)


class Activation(Step):
    """An activation function, which the first of the `config` keys that is set overrides."""

    activation: Name
    config: list[str] = []
    # The input is clamped to this range first, and `plus` is added last.
    low: float | None = None
    high: float | None = None
    plus: float = 0.0
    # A soft cap: the result is cap * tanh(result / cap).
    cap: Annotated[float, Meta(gt=0)] | None = None


class Scale(Step):
    """Multiply by a number, by the square root of the width or its inverse, or by a stored tensor."""

    scale: float | Name
    by_largest: bool = False

    def tensor_names(self) -> list[str]:
        stored = isinstance(self.scale, str) and self.scale not in WIDTH_POWERS
        return [str(self.scale)] if stored else []


class Split(Step):
    """Cut a value into named parts: equal ones, in the ratio of the `shares` config keys, or of these `sizes`."""

    split: Names
    shares: list[str] = []
    # Where they add up to less than the width they repeat, as they do for each head.
    sizes: Sizes = []


class Join(Step):
    """Put named values side by side. With `sizes` they take turns, and a value of just that size is repeated."""

    join: Names
    sizes: Sizes = []

    def operands(self) -> list[str]:
        return self.join


class Rope(Step):
    """Rotary position embedding of the named value."""

    rope: Name
    head_size: Count | None = None
    # The config's rope_parameters or rope_scaling, unless others are given. They override `theta` and `share`.
    parameters: dict[str, Any] | None = None
    theta: Annotated[float, Meta(gt=0)] = 10_000.0
    # The part of each head that is rotated: its first `share`, or its `last` so many values.
    share: Annotated[float, Meta(gt=0, le=1)] = 1.0
    last: Count | None = None
    # Whether neighbouring values form a pair, and not the two halves.
    interleaved: bool = False
    # The position of the first token.
    first: int = 0

    def operands(self) -> list[str]:
        return [self.rope]


class Attention(Step):
    """Attention, given [queries, keys, values]. With [queries, values] it can be bounded, but not run."""

    attention: Annotated[list[Name], Meta(min_length=2, max_length=3)]
    head_size: Count | None = None
    # By default, one over the square root of the head's size.
    score_scale: float | None = None
    causal: bool = True
    # A token sees those that are fewer than this many positions away.
    window: Count | None = None
    cap: Annotated[float, Meta(gt=0)] | None = None
    # A stored score for each head, which takes a share of the softmax and has no value.
    sinks: Name | None = None
    # The name of a `score_bias` value.
    add_to_scores: Name | None = None

    def operands(self) -> list[str]:
        return [*self.attention, *listed(self.add_to_scores)]

    def extra_names(self) -> dict[str, str]:
        return self._given("sinks")


class ScoreBias(Step):
    """A table that is added to attention scores, with a row for each bucket of distances, as in T5."""

    score_bias: Name
    max_distance: Count = 128

    def tensor_names(self) -> list[str]:
        return [self.score_bias]


class Route(Step):
    """Given [value, router's logits], a copy of each token's value for each expert that is chosen for it."""

    route: tuple[Name, Name]
    top: Count = 1
    scoring: Literal["softmax", "sigmoid"] = "softmax"
    # Whether the chosen experts' weights are made to add up to 1, before `factor` and `times`.
    normalize: bool = True
    factor: float = 1.0
    # Experts can be chosen only from the `top_groups` of `groups` whose two best scores are highest.
    groups: Count = 1
    top_groups: Count = 1
    # Stored for each expert: what is added to its score for the choice alone, and a factor on its weight.
    choice_bias: Name | None = None
    times: Name | None = None

    def operands(self) -> list[str]:
        return list(self.route)

    def extra_names(self) -> dict[str, str]:
        return self._given("choice_bias", "times")


class Mix(Step):
    """Given [experts' outputs, the `route` value], their weighted sum for each token."""

    mix: tuple[Name, Name]

    def operands(self) -> list[str]:
        return list(self.mix)


class Convolve(Step):
    """A causal convolution over the last few tokens, of each channel by itself."""

    convolve: Name

    def tensor_names(self) -> list[str]:
        return [self.convolve]


class DeltaRule(Step):
    """Linear attention by the gated delta rule, given [queries, keys, values, decay input, update input]."""

    delta_rule: tuple[Name, Name, Name, Name, Name]
    decay_rate: Name
    decay_bias: Name
    head_size: Count | None = None

    def operands(self) -> list[str]:
        return list(self.delta_rule)

    def extra_names(self) -> dict[str, str]:
        return self._given("decay_rate", "decay_bias")


class Add(Step):
    """The sum of named values."""

    add: Names

    def operands(self) -> list[str]:
        return self.add


class Multiply(Step):
    """The product of named values."""

    multiply: Names

    def operands(self) -> list[str]:
        return self.multiply


class Either(Step):
    """Any one of the named values. A run takes the one at `chosen`."""

    either: Names
    chosen: Annotated[int, Meta(ge=0)] = 0

    def operands(self) -> list[str]:
        return self.either


class Standardize(Step):
    """(h - bias) * scale, where the two stored tensors are the mean and inverse standard deviation of h."""

    standardize: Name
    times: Name

    def tensor_names(self) -> list[str]:
        return [self.standardize]


class EachLayer(Step):
    """Repeat `flow` for each `{n}`. Inside it, `{layer}` is this name and a dot."""

    each_layer: Name
    flow: list[Any]
    count: list[str] = []


class IfPresent(Step):
    """Run `flow` when the checkpoint has one of these tensors, and `else` when it does not."""

    if_present: Name | Names
    flow: list[Any]
    otherwise: list[Any] = field(name="else", default_factory=list)

    def tensor_names(self) -> list[str]:
        return listed(self.if_present)


class If(Step):
    """Run `flow` when the formula holds, and `else` when it does not."""

    holds: bool = field(name="if")
    flow: list[Any]
    otherwise: list[Any] = field(name="else", default_factory=list)


Branch = IfPresent | If
Norm = RmsNorm | LayerNorm
STEPS: dict[str, type[Step]] = {kind.__struct_encode_fields__[0]: kind for kind in Step.__subclasses__()}


def listed(names: str | list[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else names or []


def walk(flow: list[Step], layer: str = "", *, branches: bool = False) -> Iterator[tuple[Step, str]]:
    """Each step, with the template that `{layer}` stands for there. Without `branches`, none that is conditional."""
    for step in flow:
        if branches or not isinstance(step, EachLayer | Branch):
            yield step, layer
        if isinstance(step, EachLayer):
            yield from walk(step.flow, f"{step.each_layer}.", branches=branches)
        elif branches and isinstance(step, Branch):
            yield from walk([*step.flow, *step.otherwise], layer, branches=True)
