"""What repairs aim for and rely on, from `rules/repairs.yaml`."""

from typing import Literal

from msgspec import Struct

from dtype_lint.knowledge.shipped import shipped_data


class DraftEndNames(Struct, forbid_unknown_fields=True):
    embeddings: list[str]
    final_norms: list[str]
    heads: list[str]


class HeldScale(Struct, forbid_unknown_fields=True):
    scheme: str
    role: Literal["weight", "global"]
    engines: list[str]


class RepairFacts(Struct, forbid_unknown_fields=True):
    headroom: float
    tolerance: float
    estimate_tolerance: float
    damage: list[str]
    negligible_epsilon: float
    range_margin: float
    draft_ends: DraftEndNames
    scales_in_model_dtype: list[HeldScale]
    tower_outputs: dict[str, list[str]]


def repair_facts() -> RepairFacts:
    return shipped_data("repairs.yaml", RepairFacts)
