"""The values that a key of config.json can have, from `rules/config_values.yaml` and `rules/config_types.yaml`."""

import math
import re
from typing import Literal

from msgspec import Struct

from dtype_lint.knowledge.shipped import shipped_data

_TYPES: dict[str, tuple[type, ...]] = {
    "int": (int,),
    "number": (int, float),
    "bool": (bool,),
    "str": (str,),
    "object": (dict,),
}
# torch holds sizes in 64 bits, and no model comes near 32.
_LARGEST = {"int": 2**32, "number": 3.4e38}


class SettingKind(Struct, forbid_unknown_fields=True):
    needs: str
    type: Literal["int", "number", "bool", "str", "object"]
    keys: list[str]
    above: float = -math.inf
    least: float = -math.inf
    most: float = math.inf
    per_layer: bool = False

    def allows(self, value: object) -> bool:
        if self.per_layer and isinstance(value, list):
            # A layer that lacks the part has 0 or null in its place.
            return all(item in (0, None) or self._allows_one(item) for item in value)
        return self._allows_one(value)

    def _allows_one(self, value: object) -> bool:
        if type(value) not in _TYPES[self.type]:
            return False
        if self.type not in _LARGEST or not isinstance(value, int | float):
            return True
        return value > self.above and self.least <= value <= self.most and abs(value) <= _LARGEST[self.type]


class ConfigValues(Struct, forbid_unknown_fields=True):
    """The YAML file explains each field."""

    kinds: list[SettingKind]
    inner_models: str
    activation_keys: list[str]
    dtype_keys: list[str]
    dtypes: str
    other_meanings: dict[str, list[str]]

    def kind_of(self, key: str) -> SettingKind | None:
        return next((kind for kind in self.kinds if re.fullmatch("|".join(kind.keys), key[:100])), None)


class ConfigTypes(Struct, forbid_unknown_fields=True):
    activations: str
    # By model type, and then by the types that the keys may have, such as `int or null`.
    keys_by_types: dict[str, dict[str, str]]

    def declared(self, model_type: str) -> dict[str, str]:
        return {key: types for types, keys in self.keys_by_types.get(model_type, {}).items() for key in keys.split()}


def config_types() -> ConfigTypes:
    return shipped_data("config_types.yaml", ConfigTypes)


def config_values() -> ConfigValues:
    return shipped_data("config_values.yaml", ConfigValues)
