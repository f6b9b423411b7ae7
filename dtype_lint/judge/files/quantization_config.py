"""Quantized weights beside a config that no longer says that they are quantized."""

from collections.abc import Iterator

from dtype_lint.collect.facts import Facts
from dtype_lint.results.findings import Finding
from dtype_lint.util.text import counted
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.tools import SCALES_THAT_NEED_A_CONFIG
from dtype_lint.weights.weight import Weight

# One of these shows that an engine could build a model from the config.
_MODEL_KEYS = ("architectures", "_class_name", "num_hidden_layers")


def check(facts: Facts) -> Iterator[Finding]:
    for model in facts.models:
        if model.quantization.method or not _is_built_from_config(model) or _is_described_elsewhere(model):
            continue
        if scaled := [(weight, scale) for weight, _ in facts.scanned(model) if (scale := _scale_name(weight))]:
            example, scale = scaled[0]
            yield facts.rule("quantization-config-missing").finding(
                "missing",
                model.component.prefix.rstrip("/"),
                count=len(scaled),
                file=model.component.config_file,
                weights=counted(len(scaled), "quantized weight"),
                codes=example.tensor.name,
                dtype=example.tensor.dtype,
                scale=scale,
            )


def _is_built_from_config(model: Model) -> bool:
    component = model.component
    describes_model = any(key in config for config in component.sub_configs() for key in _MODEL_KEYS)
    # Mistral's consolidated files are described by params.json.
    return describes_model and component.complete and not component.weight_set.has_mistral_name


def _is_described_elsewhere(model: Model) -> bool:
    """MLX has `quantization`, custom code has keys such as `quantization_bit`, and some tools use the file's header."""
    configs = (*model.component.sub_configs(), model.component.metadata)
    return any("quant" in key.lower() and value for config in configs for key, value in config.items())


def _scale_name(weight: Weight) -> str | None:
    """The scale that is stored beside a weight's codes, whether or not the layout is one that we decode."""
    parts = weight.parts if weight.scheme and len(weight.parts) > 1 else ()
    return next((part.name for part in parts if weight.part_name(part.name) in SCALES_THAT_NEED_A_CONFIG), None)
