"""What to say of a site whose bound is past the limit. A loose bound is never a finding."""

from typing import Any

import numpy as np
from msgspec import Struct

from dtype_lint.collect.facts import Facts
from dtype_lint.flow import ops
from dtype_lint.flow.bounds.evaluation import Evaluation
from dtype_lint.flow.bounds.value import Value
from dtype_lint.flow.graph import Node
from dtype_lint.flow.infinities import harmful_channels
from dtype_lint.judge.values.stored_values import decoded_with
from dtype_lint.numerics.formats import FP16, Array
from dtype_lint.results.findings import Finding
from dtype_lint.scan.values import channel_profile
from dtype_lint.util.text import counted, ratio


class Site(Struct):
    evaluation: Evaluation
    node: Node
    value: Value
    all_consumers: dict[Node | None, list[Node]]

    @property
    def consumers(self) -> list[Node]:
        return self.all_consumers[self.node]

    def harmful(self, values: Array) -> Array:
        """Zero in place of those values whose overflow the next step would absorb."""
        upwards, downwards = (
            harmful_channels(self.node, self.all_consumers, values.shape[-1], sign) for sign in (1, -1)
        )
        return np.where(np.where(values > 0, upwards, downwards), values, 0)

    @property
    def feeds_norms(self) -> bool:
        return bool(self.consumers) and all(isinstance(node.op, ops.Norm) for node in self.consumers)


def overflow_finding(facts: Facts, site: Site) -> Finding | None:
    value = site.value
    if value.statistics is not None:
        return _implied(facts, site, *value.statistics)
    if value.witnesses is not None and (finding := _reproduced(facts, site)):
        return finding
    if value.attained is None or not _overflows(value.attained).any():
        return None
    attained = _finite(site.harmful(value.attained_ends())).max(axis=0)
    if not _overflows(attained).any():
        return None
    if value.rows is not None:
        row = int(value.rows[attained.argmax()])
        return _finding(facts, site, "embedding-overflow", "token", attained, row=str(row))
    if isinstance(site.node.op, ops.Affine):
        return _finding(facts, site, "affine-overflow", "reachable", attained)
    return _finding(facts, site, "norm-overflow", "reachable", attained)


def _finite(values: Array) -> Array:
    """Magnitudes, leaving out NaN and Inf: those come from a stored value, which has its own finding."""
    return np.where(np.isfinite(values), np.abs(values), 0)


def _overflows(values: Array) -> Array:
    past: Array = _finite(values) >= FP16.overflow_edge
    return past


def _reproduced(facts: Facts, site: Site) -> Finding | None:
    witnesses = site.value.witnesses
    assert witnesses is not None
    ordinary, constructed = _finite(site.harmful(witnesses.ordinary)), site.harmful(witnesses.constructed)
    only_built = _overflows(constructed) & ~_overflows(ordinary).any(axis=0)
    if _overflows(ordinary).any():
        image = witnesses.labels[int(ordinary.max(axis=1).argmax())]
        others = f"; {int(only_built.sum()):,} more only on an image built for each" if only_built.any() else ""
        return _finding(facts, site, "affine-overflow", "ordinary", ordinary.max(axis=0), image=image, others=others)
    if only_built.any():
        return _finding(facts, site, "affine-overflow", "constructed", constructed)
    return None


def _implied(facts: Facts, site: Site, mean: Array, spread: Array) -> Finding | None:
    rule = facts.rule("standardize-overflow")
    deviations = rule.threshold("deviations")
    reach = np.abs(mean) + deviations * spread
    if _overflows(reach).any():
        outcome, magnitudes = "overflow", reach
    elif _finite(mean).max() > FP16.max * rule.threshold("mean-share"):
        outcome, magnitudes = "close", mean
    else:
        return None
    channel = int(_finite(magnitudes).argmax())
    details = {"mean": float(mean[channel]), "spread": float(spread[channel]), "deviations": deviations}
    return _finding(facts, site, rule.check.id, outcome, magnitudes, **details)


def _finding(facts: Facts, site: Site, rule: str, outcome: str, values: Array, **details: Any) -> Finding:
    node, magnitudes = site.node, _finite(values)
    channel = int(magnitudes.argmax())
    among_experts = isinstance(node.op, ops.Affine) and len(node.weights) > 1
    module = site.evaluation.owner(node, channel).module if among_experts else node.module
    if not node.op.has_weight and node.inputs and node.inputs[0]:
        module = node.inputs[0].module  # a constant factor belongs to the module before it
    sources = [site.evaluation.owner(node, channel)] if among_experts else node.all_weights
    count = int(_overflows(magnitudes).sum())
    return facts.rule(rule).finding(
        outcome,
        module,
        channel=channel,
        count=count,
        value=magnitudes[channel],
        limit=FP16.max,
        keep_fp32=_modules_to_keep(site),
        # A stored value that is too large explains a bound, but an input that overflows is worth showing too.
        derived_from=[] if site.value.witnesses else [name for weight in sources for name in decoded_with(weight)],
        profile=channel_profile(magnitudes),
        times=ratio(magnitudes[channel] / FP16.max),
        channels=counted(count, "channel"),
        **details,
    )


def _modules_to_keep(site: Site) -> list[str]:
    """The modules that must run in fp32 for the value to stay in fp32 until it is small again."""
    node = site.node
    if isinstance(node.op, ops.Standardize):
        return [node.module.rpartition(".")[0] or "*"]
    if not isinstance(node.op, ops.Affine):
        return []
    if node.op.final:
        return [node.module]
    if not site.feeds_norms:
        return []
    return list(dict.fromkeys([node.module, *(consumer.module or "*" for consumer in site.consumers)]))
