"""What engines do with an adapter that is not merged, from `rules/adapter_serving.yaml`."""

from msgspec import Struct

from dtype_lint.knowledge.shipped import shipped_data


class Serving(Struct, forbid_unknown_fields=True):
    """The YAML file explains each field."""

    seen_in: str
    accepts: dict[str, list[bool | str]]
    has_one_scale: bool = False


class _Engines(Struct, forbid_unknown_fields=True):
    vllm: Serving
    sglang: Serving


def adapter_serving(engine: str | None) -> Serving | None:
    serving: Serving | None = getattr(shipped_data("adapter_serving.yaml", _Engines), engine or "", None)
    return serving
