"""Values in config.json that no model can have."""

import json
import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

from dtype_lint.checkpoint.checkpoint import QUANTIZATION_KEYS, Config
from dtype_lint.flow.trust import own_code
from dtype_lint.judge.files.structure.fault import HeaderFacts
from dtype_lint.judge.files.structure.layer_counts import draft_count, positive_int
from dtype_lint.knowledge.anatomy import anatomy
from dtype_lint.knowledge.config_values import config_types, config_values
from dtype_lint.knowledge.names import names
from dtype_lint.results.findings import Finding
from dtype_lint.util.text import printable
from dtype_lint.weights.resolve import Model

_LONGEST_VALUE = 60
_JSON_TYPES = {int: "int", float: "float", bool: "bool", str: "str", list: "list", dict: "object", type(None): "null"}


class ImpossibleValue(NamedTuple):
    # With its path, such as `text_config.rope_parameters.rope_theta`.
    key: str
    value: object
    needs: str
    outcome: str = "impossible"


def check(facts: HeaderFacts, model: Model) -> Iterator[Finding]:
    component = model.component
    config = component.config
    has_own_code = own_code(component) and config.get("model_type") not in names().published_with_code
    is_sure = not has_own_code and ("model_type" in config or "_class_name" in config)
    by_file = [(component.config_file, impossible) for impossible in impossible_values(config)]
    generation_file = posixpath.join(component.folder, "generation_config.json")
    by_file += [
        (generation_file, impossible._replace(outcome="generation"))
        for impossible in _out_of_kind(component.generation)
    ]
    for file, (key, value, needs, outcome) in by_file:
        text = json.dumps(value, ensure_ascii=False)
        yield facts.rule("impossible-setting").finding(
            outcome if is_sure else "unusual",
            subject=printable(f"{file}:{key}"),
            file=file,
            key=key,
            given=text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}...",
            needs=needs,
        )


def impossible_values(config: Config) -> Iterator[ImpossibleValue]:
    known, sections = config_values(), [("", config)]
    exempt: list[str] = []
    for path, section in sections:
        exempt += known.other_meanings.get(str(section.get("model_type")), ())
        nested = ((key, value) for key, value in section.items() if isinstance(value, dict))
        sections += [(f"{path}{key}.", value) for key, value in nested if _is_section(path, key, value)]
        wrong = _out_of_kind(section)
        # A repo's own config class declares its own types.
        refused = () if "auto_map" in config else _refused_by_transformers(section)
        by_key = {impossible.key: impossible for impossible in (*refused, *(wrong or _contradictions(section)))}
        yield from (impossible._replace(key=path + key) for key, impossible in by_key.items() if key not in exempt)


def _out_of_kind(settings: Config) -> list[ImpossibleValue]:
    return [
        ImpossibleValue(key, value, kind.needs)
        for key, value in settings.items()
        if value is not None and (kind := config_values().kind_of(key)) and not kind.allows(value)
    ]


def _refused_by_transformers(config: Config) -> Iterator[ImpossibleValue]:
    """The config classes of transformers are strict: where one declares a float, it takes no int."""
    known, activations = config_values(), config_types().activations.split()
    declared = config_types().declared(str(config.get("model_type")))
    if not declared:
        return
    for key, value in config.items():
        if key in declared and _JSON_TYPES[type(value)] not in declared[key].split():
            yield ImpossibleValue(key, value, f"of type {declared[key]}", "refused")
        elif key in known.activation_keys and key in declared and value not in (None, *activations):
            yield ImpossibleValue(key, value, "an activation function that it knows", "refused")
        elif key in known.dtype_keys and not (isinstance(value, dict | None) or re.fullmatch(known.dtypes, str(value))):
            yield ImpossibleValue(key, value, "a dtype of torch, such as bfloat16", "refused")


def _is_section(path: str, key: str, value: Config) -> bool:
    """The config of a model inside this one, or settings of the rotary embedding, which may differ by layer type."""
    is_model = bool(re.fullmatch(config_values().inner_models, key[:100])) or "model_type" in value
    if key in QUANTIZATION_KEYS:
        return False
    return is_model or key in ("rope_parameters", "rope_scaling") or path.endswith("rope_parameters.")


def _contradictions(config: Config) -> Iterator[ImpossibleValue]:
    """Values that are possible alone, and not beside the others."""
    heads, shared = (positive_int(config.get(key)) for key in ("num_attention_heads", "num_key_value_heads"))
    if heads and shared and heads % shared:
        yield ImpossibleValue("num_key_value_heads", shared, f"a divisor of num_attention_heads, which is {heads}")
    experts = max((positive_int(config.get(key)) or 0 for key in anatomy().expert_counts), default=0)
    for key in ("num_experts_per_tok", "top_k_experts"):
        if experts > 1 and type(chosen := config.get(key)) is int and not 0 < chosen <= experts:
            yield ImpossibleValue(key, chosen, f"from 1 to the number of experts, which is {experts}")
    layers, types = positive_int(config.get("num_hidden_layers")), config.get("layer_types")
    if layers and isinstance(types, list) and len(types) not in (layers, layers + draft_count(config)[1]):
        needs = f"as long as num_hidden_layers, which is {layers}, and not {len(types)}"
        yield ImpossibleValue("layer_types", types, needs)
