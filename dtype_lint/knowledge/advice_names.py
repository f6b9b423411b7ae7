"""How the advice before quantizing names modules, from `rules/advice.yaml`."""

from msgspec import Struct

from dtype_lint.knowledge.shipped import shipped_data


class GlobRenaming(Struct, forbid_unknown_fields=True):
    stored: str
    loaded: str
    # Empty for every model type.
    model_types: list[str] = []
    # Whether both names are listed, because no glob matches the two.
    keeps_stored: bool = False


class AdviceNames(Struct, forbid_unknown_fields=True):
    """The YAML file explains each field."""

    renamed_on_loading: list[GlobRenaming]
    tied_heads: dict[str, str]


def advice_names() -> AdviceNames:
    return shipped_data("advice.yaml", AdviceNames)
