"""The tensor names that identify a weight file with no config, from `rules/single_files.yaml`."""

from msgspec import Struct

from dtype_lint.knowledge.shipped import shipped_data


class KnownFile(Struct, frozen=True, forbid_unknown_fields=True):
    """The YAML file explains each field."""

    name: str
    has: list[str]
    config: dict[str, str | float]
    lacks: list[str] = []
    shapes: dict[str, tuple[int, ...]] = {}
    only_if: str | None = None


def known_files() -> list[KnownFile]:
    return shipped_data("single_files.yaml", list[KnownFile])
