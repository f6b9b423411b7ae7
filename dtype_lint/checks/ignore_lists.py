"""A config's list of unquantized modules that disagrees with the tensors."""

import fnmatch
import re
from collections.abc import Iterator

from dtype_lint.checks.context import Context
from dtype_lint.findings import Finding
from dtype_lint.layouts.resolve import Model
from dtype_lint.layouts.weight import Weight
from dtype_lint.survey import is_quantizable

_NUMBER = re.compile(r"(?<=\.)\d+(?=\.|$)")
_FROM_LAYERS = re.compile(r"(?:^|\.)(\w+\.\d+\b.*)", re.DOTALL)


def check(context: Context) -> Iterator[Finding]:
    for model in context.survey.models:
        config = model.quantization
        if not config.ignore_key or config.unsupported:
            continue
        rule = context.rule("ignore-list-mismatch")
        quantized = [weight for weight in model.weights if weight.scheme]
        kinds = {_kind(weight) for weight in quantized}
        # Engines rename a model's outer prefixes before they match, so an entry may spell them otherwise.
        tails = [match[1] for entry in config.ignore_list if (match := _FROM_LAYERS.search(entry))]
        exact, globs = set(tails), [tail for tail in tails if "*" in tail]
        for weight, _ in context.survey.scanned(model):
            name = model.local(weight.module)
            if weight.scheme:
                if weight.scheme != "unknown" and config.ignores(name):
                    yield rule.finding("listed", weight.module, key=config.ignore_key, scheme=weight.scheme, name=name)
            elif is_quantizable(weight) and _should_be_quantized(model, weight, kinds) and not config.ignores(name):
                tail = match[1] if (match := _FROM_LAYERS.search(name)) else ""
                if tail not in exact and not any(fnmatch.fnmatchcase(tail, glob) for glob in globs):
                    key = "quantized_layers" if config.by_module else config.ignore_key
                    outcome = "declared" if config.by_module else "unlisted"
                    yield rule.finding(outcome, weight.module, key=key, dtype=weight.tensor.dtype, name=name)


def _kind(weight: Weight) -> str:
    return _NUMBER.sub("N", weight.module)


def _should_be_quantized(model: Model, weight: Weight, quantized_kinds: set[str]) -> bool:
    """Names alone do not say what is a Linear, so this takes a quantized peer or a name that always is one."""
    config, name = model.quantization, model.local(weight.module)
    if config.named_scheme(name) is not None:
        return bool(quantized_kinds)
    if not config.covers_all:
        return False
    if _kind(weight) in quantized_kinds:
        return True
    if config.method not in ("compressed-tensors", "modelopt") or not quantized_kinds:
        return False
    if name == "lm_head":
        return config.method == "compressed-tensors" and not model.component.config.get("tie_word_embeddings")
    stack = _kind(weight).partition(".N.")[0] + ".N."
    return name.endswith("_proj") and not weight.experts and any(kind.startswith(stack) for kind in quantized_kinds)
