"""The format of a cases file. `docs/writing-rules.md` describes it for users."""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from dtype_lint.checkpoint.header import MAX_DIMENSIONS
from dtype_lint.checkpoint.index import stays_inside
from dtype_lint.results.findings import Finding, Verdict
from dtype_lint.results.questions import QuestionName
from dtype_lint.settings.options import OPTIONS, Options
from dtype_lint.util.text import suggestion
from dtype_lint.util.validation import Invalid, Strict, convert

# For all the shapes of one case together. Each value is held as a float64 while its tensor is made.
MAX_VALUES = 50_000_000

_Name = Annotated[str, Meta(min_length=1)]
_Shape = Annotated[list[Annotated[int, Meta(ge=0)]], Meta(max_length=MAX_DIMENSIONS)]
_POSITION = r"[-+]?[0-9]{1,18}"
_AXIS = re.compile(rf"{_POSITION}|({_POSITION})?(:({_POSITION})?){{1,2}}")
_OPTION_TYPES = {"target": str} | {
    option.name: option.config_type for option in OPTIONS if option.name in Options.__annotations__
}


class Recipe(Strict):
    """How to make or change a tensor. The steps are taken in the order of these fields."""

    shape: _Shape | None = None
    times: float | None = None
    fill: float | None = None
    # Values by index, such as "3,10:20".
    set: dict[int | str, float] = {}
    invert: bool = False
    dtype: str | None = None
    rename: _Name | None = None


class AdapterRecipe(Strict):
    tensors: dict[_Name, Recipe]
    config: dict[str, Any] = {}


class Case(Strict):
    name: _Name

    base: _Name | None = None
    config: dict[str, Any] = {}
    # A tensor whose recipe is None is removed.
    tensors: dict[_Name, Recipe | None] = {}
    # Shards by tensor name. A tensor whose shard is None is left out of the index.
    index: dict[str, str | None] | None = None
    files: dict[_Name, Any] = {}
    adapter: AdapterRecipe | None = None

    rule: dict[str, Any] | list[dict[str, Any]] | None = None
    reference: _Name | None = None
    options: dict[str, Any] = {}

    fires: dict[str, Any] | None = None
    alone: bool = True
    verdict: Verdict | None = None
    questions: dict[QuestionName, Literal["open", "closed", "not-asked"]] = {}

    @property
    def needs_probe(self) -> bool:
        return bool(self.options.get("probe"))


class ValueBudget:
    """Counts the values that the shapes of one case ask for."""

    def __init__(self) -> None:
        self._spent = 0

    def spend(self, recipe: Recipe, key: str) -> None:
        if recipe.shape is None:
            return
        # An axis of 0 must not hide other axes that are too long for any array.
        self._spent += math.prod(filter(None, recipe.shape))
        if self._spent > MAX_VALUES:
            raise Invalid(f"{key}.shape", f"{recipe.shape} takes this case past the limit of {MAX_VALUES:,} new values")


def parse_case(entry: Any) -> Case:
    """Raises Invalid for every mistake that can be seen without the base."""
    # msgspec's errors leave out the keys of a mapping, so each recipe is first converted under its tensor's name.
    budget = ValueBudget()
    if isinstance(entry, dict):
        _check_recipes(entry.get("tensors"), "tensors", budget)
        if isinstance(adapter := entry.get("adapter"), dict):
            _check_recipes(adapter.get("tensors"), "adapter.tensors", budget)
    case = convert(entry, Case)
    if case.fires is None and case.verdict is None:
        raise Invalid("", "it expects nothing. Give `fires`, or else `verdict` if the rule must find nothing")
    if case.fires:
        finding_types = {field.name: field.type for field in msgspec.structs.fields(Finding)}
        case.fires = _typed(case.fires, finding_types, "fires")
    if "scheduler" in case.options:
        raise Invalid("options.scheduler", "a case is checked on this machine, so it takes no scheduler")
    case.options = _typed(case.options, _OPTION_TYPES, "options")
    for name in case.files:
        if not stays_inside(name):
            raise Invalid(f"files.{name}", "this name leads outside the model's folder")
    return case


def parse_index(index: int | str, key: str) -> tuple[int | slice, ...]:
    """numpy's notation without its brackets: a position or a slice for each axis."""
    axes = str(index).replace(" ", "").split(",")
    if not all(map(_AXIS.fullmatch, axes)):
        raise Invalid(key, f'{index!r} is not an index. Write a position or a range for each axis, as in "3,10:20"')
    return tuple(
        slice(*(int(end) if end else None for end in axis.split(":"))) if ":" in axis else int(axis) for axis in axes
    )


def _check_recipes(entries: Any, key: str, budget: ValueBudget) -> None:
    if not isinstance(entries, dict):
        return
    for name, entry in entries.items():
        if entry is not None:
            recipe = convert(entry, Recipe, f"{key}.{name}")
            budget.spend(recipe, f"{key}.{name}")
            for index in recipe.set:
                parse_index(index, f"{key}.{name}.set")


def _typed(values: Mapping[str, Any], types: Mapping[str, Any], key: str) -> dict[str, Any]:
    for name in values:
        if name not in types:
            raise Invalid(key, f"unknown key `{name}`.{suggestion(name, types)}")
    return {name: convert(value, types[name], f"{key}.{name}") for name, value in values.items()}
