"""Values in config.json that no model can have."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from dtype_lint.checkpoint.float_copy import QUANTIZATION_KEYS
from dtype_lint.checkpoint.model import Config
from dtype_lint.checks.whole.counts import draft_count, whole_number
from dtype_lint.checks.whole.fault import HeaderFacts
from dtype_lint.flow.wiring import own_code
from dtype_lint.results.findings import Finding
from dtype_lint.rulebook.anatomy import anatomy
from dtype_lint.rulebook.config_values import config_values
from dtype_lint.rulebook.names import names
from dtype_lint.weights.resolve import Model

_LONGEST_VALUE = 60


class Impossible(NamedTuple):
    # With its path, such as `text_config.rope_parameters.rope_theta`.
    key: str
    value: object
    needs: str


def check(facts: HeaderFacts, model: Model) -> Iterator[Finding]:
    component = model.component
    config = component.config
    has_own_code = own_code(component) and config.get("model_type") not in names().published_with_code
    is_sure = not has_own_code and ("model_type" in config or "_class_name" in config)
    for key, value, needs in impossible_values(config):
        text = json.dumps(value, ensure_ascii=False)
        yield facts.rule("impossible-setting").finding(
            "impossible" if is_sure else "unusual",
            subject=f"{component.config_file}:{key}",
            file=component.config_file,
            key=key,
            given=text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}...",
            needs=needs,
        )


def impossible_values(config: Config) -> Iterator[Impossible]:
    known, sections = config_values(), [("", config)]
    exempt: list[str] = []
    for path, section in sections:
        exempt += known.other_meanings.get(str(section.get("model_type")), ())
        nested = {
            key: value for key, value in section.items() if isinstance(value, dict) and _is_section(path, key, value)
        }
        sections += [(f"{path}{key}.", value) for key, value in nested.items()]
        is_one_model = "model_type" in section and all(key.startswith("rope_") for key in nested)
        wrong = [
            Impossible(key, value, kind.needs)
            for key, value in section.items()
            if (value is not None or (is_one_model and key in known.never_null))
            and (kind := known.kind_of(key))
            and not kind.allows(value)
        ]
        for key, value, needs in wrong or _contradictions(section):
            if key not in exempt:
                yield Impossible(path + key, value, needs)


def _is_section(path: str, key: str, value: Config) -> bool:
    """The config of a model inside this one, or settings of the rotary embedding, which may differ by layer type."""
    is_model = (key.endswith("_config") or "model_type" in value) and key not in QUANTIZATION_KEYS
    return is_model or key in ("rope_parameters", "rope_scaling") or path.endswith("rope_parameters.")


def _contradictions(config: Config) -> Iterator[Impossible]:
    """Values that are possible alone, and not beside the others."""
    heads, shared = (whole_number(config.get(key)) for key in ("num_attention_heads", "num_key_value_heads"))
    if heads and shared and heads % shared:
        yield Impossible("num_key_value_heads", shared, f"a divisor of num_attention_heads, which is {heads}")
    experts = max((whole_number(config.get(key)) or 0 for key in anatomy().expert_counts), default=0)
    for key in ("num_experts_per_tok", "top_k_experts"):
        if experts > 1 and type(chosen := config.get(key)) is int and not 0 < chosen <= experts:
            yield Impossible(key, chosen, f"from 1 to the number of experts, which is {experts}")
    layers, types = whole_number(config.get("num_hidden_layers")), config.get("layer_types")
    if layers and isinstance(types, list) and len(types) not in (layers, layers + draft_count(config)[1]):
        yield Impossible("layer_types", types, f"as long as num_hidden_layers, which is {layers}, and not {len(types)}")
