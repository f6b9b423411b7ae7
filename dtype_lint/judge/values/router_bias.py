"""Biases of routers whose differences are lost, or too small for the format that holds them."""

from collections.abc import Iterator

import numpy as np

from dtype_lint.collect.facts import Facts
from dtype_lint.knowledge.loaders import loaders
from dtype_lint.numerics.formats import BF16, E4M3, FP16, Array, FloatFormat
from dtype_lint.results.findings import Finding
from dtype_lint.rulebook.writer import Writer
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight


def check(facts: Facts) -> Iterator[Finding]:
    for model in facts.models:
        biases = {
            weight: scan.vector
            for weight, scan in facts.scanned(model)
            if scan.vector is not None and weight.is_router_bias and np.isfinite(scan.vector).all()
        }
        trained = {weight.place.kind for weight, bias in biases.items() if np.ptp(bias)}
        for weight, bias in biases.items():
            if np.ptp(bias):
                yield from _judged(facts, model, weight, bias)
            # Biases start at zero, and stay there in a model or a draft layer that was trained without them.
            elif bias.size > 1 and (bias.any() or (weight.place.kind in trained and not model.is_draft(weight))):
                yield facts.rule("router-bias-precision").finding(
                    "collapsed", weight.module, tensor=weight.key, count=1, value=float(bias[0]), experts=bias.size
                )


def _judged(facts: Facts, model: Model, weight: Weight, bias: Array) -> Iterator[Finding]:
    rule, cast = facts.rule("router-bias-precision"), (facts.target.compute_dtype or facts.target).cast
    # Its values tell what it was rounded to, since casting it back to fp32 restores nothing.
    formats = (E4M3,) if weight.tensor.dtype == "F8_E4M3" else (BF16, FP16)
    stored = next((format for format in formats if np.array_equal(format.round(bias), bias)), None)
    format, outcome = (stored, "stored") if stored else (None, None)
    if not (format and _is_too_coarse(rule, bias, format)):
        format, outcome = cast, _outcome_of_cast(facts, model, weight)
    if format and outcome and _is_too_coarse(rule, bias, format):
        yield rule.finding(
            outcome,
            weight.module,
            tensor=weight.key,
            count=np.unique(format.round(bias)).size,
            value=_step(bias, format),
            experts=bias.size,
            format=format.name,
            low=float(bias.min()),
            high=float(bias.max()),
        )


def _step(bias: Array, format: FloatFormat) -> float:
    """The distance between the format's values, at the size of a typical bias."""
    return float(2 ** (np.floor(np.log2(max(np.median(np.abs(bias)), format.min_normal))) - format.mantissa_bits))


def _is_too_coarse(rule: Writer, bias: Array, format: FloatFormat) -> bool:
    step, (lower, upper) = _step(bias, format), np.quantile(bias, (0.25, 0.75))
    return step >= rule.threshold("step") and bool(upper - lower < rule.threshold("steps") * step)


def _outcome_of_cast(facts: Facts, model: Model, weight: Weight) -> str | None:
    """None if it stays in fp32."""
    engine, model_types = facts.deployment.engine, model.component.model_types()
    if facts.keep_fp32.match(weight.module) or facts.keep_fp32.match(weight.name):
        return None
    if not facts.target.compute_dtype:
        return "cast"
    if engine:
        return None if set(model_types).isdisjoint(loaders().casts_router_bias.get(engine, ())) else "cast"
    return "usually-kept" if model_types else "cast"
