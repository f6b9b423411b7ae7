"""What every step of a flow has, and the steps that only steer it. Those that compute are in `flow.ops`."""

from collections.abc import Iterator
from functools import cache, reduce
from operator import or_
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from msgspec import Meta, Struct, field

# An option of one of these three types cannot be a formula, because names must be known before any config is.
TensorName = Annotated[str, Meta(min_length=1, max_length=500, description="A tensor or a module, with placeholders")]
ValueName = Annotated[str, Meta(min_length=1, max_length=500, description="The name of a value, as `as` gives it")]
ConfigKey = Annotated[str, Meta(description="A key of the config")]
TensorNames = Annotated[list[TensorName], Meta(min_length=1)]
ValueNames = Annotated[list[ValueName], Meta(min_length=1)]
Count = Annotated[int, Meta(gt=0, le=1 << 40)]
Sizes = list[Annotated[int, Meta(ge=0, le=1 << 40)]]
Positive = Annotated[float, Meta(gt=0)]

_NAME_TYPES = (TensorName, ValueName, ConfigKey)
_NEVER_FORMULAS = ("flow", "otherwise", "formulas")


class Step(Struct, kw_only=True, forbid_unknown_fields=True):
    """The fields of a subclass are the step's keys in YAML. The first of them names the kind of step."""

    source: ValueName | None = field(name="from", default=None)
    name: ValueName | None = field(name="as", default=None)
    optional: bool = False
    when: bool = True
    # The module whose code does a step that has no weight, where that is not the layer itself.
    held_by: TensorName | None = None
    # Whether the model's own code computes this value in fp32 and never casts it, so that it cannot overflow fp16.
    in_fp32: bool = False
    # The options that were written as formulas, by field. The parser fills it in.
    formulas: dict[str, Any] = {}

    @classmethod
    def keyword(cls) -> str:
        return cls.__struct_encode_fields__[0]

    def tensor_names(self) -> list[str]:
        """Templates for the step's main tensor, best first. Empty when it has none."""
        return []

    def operands(self) -> list[str]:
        """The named values that the step takes in place of the one before it."""
        return []


class Recall(Step):
    """Take up a named value again. With `as`, it gets a second name."""

    value: ValueName

    def operands(self) -> list[str]:
        return [self.value]


class EachLayer(Step):
    """Repeat `flow` for each `{n}` in this name. `count` is the number of layers that the config promises."""

    each_layer: TensorName
    flow: list[Any]
    count: int | None = None
    # The number of the one layer to take, whatever others are stored.
    only: int | None = None


class IfPresent(Step):
    """Take `flow` when the checkpoint has this tensor or one of this list, and `else` when it does not."""

    if_present: TensorName | TensorNames
    flow: list[Any]
    otherwise: list[Any] = field(name="else", default_factory=list)

    def tensor_names(self) -> list[str]:
        return listed(self.if_present)


class If(Step):
    """Take `flow` when the formula holds, and `else` when it does not."""

    holds: bool = field(name="if")
    flow: list[Any]
    otherwise: list[Any] = field(name="else", default_factory=list)


Conditional = IfPresent | If
CONTROL_STEPS: dict[str, type[Step]] = {kind.keyword(): kind for kind in (EachLayer, If, IfPresent, Recall)}


@cache
def field_types(kind: type[Step]) -> dict[str, Any]:
    return get_type_hints(kind, include_extras=True)


@cache
def holds_type(annotation: object, wanted: object) -> bool:
    return annotation == wanted or any(holds_type(part, wanted) for part in get_args(annotation))


@cache
def formula_type(kind: type[Step], field: str) -> Any:
    """The type that a formula for this field must give, or None if it cannot have one."""
    annotation = field_types(kind)[field]
    choices = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    plain = [choice for choice in choices if not any(holds_type(choice, name) for name in _NAME_TYPES)]
    return None if field in _NEVER_FORMULAS or plain in ([], [NoneType]) else reduce(or_, plain)


def listed(names: str | list[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else names or []


def walk(flow: list[Step], layer: str = "", *, branches: bool = False) -> Iterator[tuple[Step, str]]:
    """Each step, with the template that `{layer}` stands for there. Without `branches`, none that is conditional."""
    for step in flow:
        if branches or not isinstance(step, EachLayer | Conditional):
            yield step, layer
        if isinstance(step, EachLayer):
            yield from walk(step.flow, f"{step.each_layer}.", branches=branches)
        elif branches and isinstance(step, Conditional):
            yield from walk([*step.flow, *step.otherwise], layer, branches=True)
