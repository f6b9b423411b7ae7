"""Where a module is in its model, as its name tells."""

from functools import lru_cache
from typing import NamedTuple

_MAX_DIGITS = 9
_EXPERTS = ".experts."
# The modules that hold routed experts. The second is MLX's.
_EXPERT_HOLDERS = frozenset({"experts", "switch_mlp"})
_ATTENTION_PROJECTIONS = ("q_proj", "k_proj", "v_proj", "qkv_proj")
_PARAMETERS = ("weight", "bias", "gamma", "beta", "running_mean", "running_var")


class Place(NamedTuple):
    """`model.layers.3.mlp.experts.7.up_proj` is layer 3 of the stack `model.layers`, and expert 7 there."""

    # Empty for a module that is in no layer.
    stack: str
    layer: int | None
    # The name within the layer, with `*` for an expert's number: `mlp.experts.*.up_proj`.
    role: str
    expert: int | None
    # Whether it belongs to routed experts, stored one by one or stacked.
    is_routed: bool

    @property
    def kind(self) -> tuple[str, str]:
        """What the same module of every layer and expert has in common."""
        return self.stack, self.role

    @property
    def leaf(self) -> str:
        return self.role.rpartition(".")[2]

    @property
    def layer_name(self) -> str | None:
        return None if self.layer is None else f"{self.stack}.{self.layer}".lstrip(".")

    @property
    def expert_name(self) -> str | None:
        if self.expert is None:
            return None
        return self._replace(role=self.role.partition("*")[0] + "*").name

    @property
    def experts_name(self) -> str | None:
        """The module that holds all the routed experts of this layer."""
        if not self.is_routed:
            return None
        parts = self.name.split(".")
        return ".".join(parts[: min(map(parts.index, _EXPERT_HOLDERS.intersection(parts))) + 1])

    @property
    def name(self) -> str:
        role = self.role if self.expert is None else self.role.replace("*", str(self.expert), 1)
        return ".".join(filter(None, (self.layer_name, role)))

    @property
    def parent(self) -> "Place":
        return self._replace(role=self.role.rpartition(".")[0])

    @property
    def attention(self) -> "Place":
        """The attention module of a cache's scale, which some tools store on a projection or on the kernel's module."""
        is_inner = self.leaf in _ATTENTION_PROJECTIONS or (self.leaf == "attn" and "att" in self.parent.leaf)
        return self.parent if is_inner else self

    def sibling(self, leaf: str) -> "Place":
        return self._replace(role=self.role.removesuffix(self.leaf) + leaf)


def place_of(module: str) -> Place:
    # Thousands of experts differ only in their number, so the rest of such a name is parsed once.
    start, _, rest = module.partition(_EXPERTS)
    number, dot, end = rest.partition(".")
    if _is_number(number) and "experts" not in start:
        first = _parsed(f"{start}{_EXPERTS}0{dot}{end}")
        return Place(first.stack, first.layer, first.role, int(number), True)
    return _parsed(module)


@lru_cache(maxsize=4096)
def _parsed(module: str) -> Place:
    parts = module.split(".")
    layer_at = expert = None
    for index, part in enumerate(parts):
        if not _is_number(part):
            continue
        if index and parts[index - 1] == "experts" and expert is None:
            expert, parts[index] = int(part), "*"
        elif layer_at is None and expert is None:
            layer_at = index
    is_routed = not _EXPERT_HOLDERS.isdisjoint(parts)
    if layer_at is None:
        return Place("", None, ".".join(parts), expert, is_routed)
    return Place(".".join(parts[:layer_at]), int(parts[layer_at]), ".".join(parts[layer_at + 1 :]), expert, is_routed)


def module_of(name: str) -> str:
    """The module that holds a parameter. One with a name of its own, such as `cls_token`, counts as a module."""
    module, _, leaf = name.rpartition(".")
    return module if module and leaf in _PARAMETERS else name


def lineage(name: str) -> list[str]:
    """`a`, `a.b` and `a.b.c`, for `a.b.c`."""
    parts = name.split(".")
    return [".".join(parts[:end]) for end in range(1, len(parts) + 1)]


def _is_number(part: str) -> bool:
    """A part such as `007` is not taken for a number, because `Place.name` could not write it back."""
    return part.isascii() and part.isdecimal() and len(part) <= _MAX_DIGITS and (part == "0" or part[0] != "0")
