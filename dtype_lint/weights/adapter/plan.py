"""The merged model as it is being put together, and what went wrong on the way."""

from collections import defaultdict
from collections.abc import Mapping
from copy import deepcopy
from typing import NamedTuple

from msgspec.structs import replace

from dtype_lint.checkpoint.header import Tensor
from dtype_lint.results.findings import Skipped
from dtype_lint.weights.adapter.config import Lora
from dtype_lint.weights.adapter.lookup import Lookup
from dtype_lint.weights.adapter.merged_weight import Update
from dtype_lint.weights.layouts.plain import plain_weight
from dtype_lint.weights.place import place_of
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight


class AdapterMismatch(NamedTuple):
    # An outcome of the rule adapter-mismatch.
    outcome: str
    tensor: str
    details: Mapping[str, str]


class Plan:
    def __init__(self, base: Model, lora: Lora) -> None:
        self.base, self.lora = base, lora
        self.config = deepcopy(base.component.config)
        self.weights = dict(base.by_name)
        self.lookup = Lookup(base.weights, base.component.model_types())
        self.updates: dict[str, list[Update]] = defaultdict(list)
        # For each weight that is replaced whole, the tensor that it is replaced with.
        self.replaced: dict[str, Tensor] = {}
        # Each name of the token embedding and of a head that is tied to it, with the stored weights that they share.
        self.tied: dict[str, list[str]] = {}
        self.mismatches: list[AdapterMismatch] = []
        self.gaps: list[Skipped] = []
        self.remarks: list[str] = []

    def find(self, name: str) -> list[Weight]:
        """The stored copies of one parameter. Only a tied embedding can have two."""
        stored = self.lookup.find(name)
        copies = self.tied.get(stored, [stored]) if stored else []
        return [self.weights[copy] for copy in copies if copy in self.weights]

    def put(self, name: str, tensor: Tensor) -> None:
        if name not in self.weights and self.lookup.find(name) != name:
            self.lookup.add(name)
        self.weights[name] = plain_weight(replace(tensor, name=name))
        self.replaced[name] = tensor

    def mismatch(self, outcome: str, tensor: Tensor | str, **details: object) -> None:
        name = tensor if isinstance(tensor, str) else tensor.name
        self.mismatches.append(AdapterMismatch(outcome, name, {key: str(value) for key, value in details.items()}))

    def skip(self, tensor: Tensor, reason: str) -> None:
        self.gaps.append(Skipped(tensor.name, f"it was not merged: {reason}"))

    def absent(self, tensor: Tensor, name: str) -> None:
        if not self.base.component.complete:
            self.skip(tensor, "the part of the base that was read has no such weight")
        elif (converter := self.base.conventions.converter) and not self._is_past_last_layer(name):
            self.skip(tensor, f"the base has no weight of this name, but {converter} renames and rearranges some")
        else:
            self.mismatch("absent", tensor, name=name)

    def _is_past_last_layer(self, name: str) -> bool:
        return (place_of(name).layer or 0) > max((weight.place.layer or 0 for weight in self.base.weights), default=0)

    def set_everywhere(self, key: str, old: object, new: object) -> None:
        """Change a setting in the config and in those nested in it."""
        for config in (self.config, *(value for value in self.config.values() if isinstance(value, dict))):
            if config.get(key) == old:
                config[key] = new
