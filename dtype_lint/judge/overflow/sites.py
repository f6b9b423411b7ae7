"""The state of each site that a pattern bounds, and the findings for those that can overflow.

A site is an intermediate value that is held in the model's dtype, and can be larger than its inputs.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from dtype_lint.collect.facts import Facts
from dtype_lint.flow.bounds.evaluation import Evaluation
from dtype_lint.flow.fp32_modules import stay_in_fp32
from dtype_lint.flow.graph import Instance, Node
from dtype_lint.flow.pattern.schema import Pattern
from dtype_lint.judge.overflow.draft_layer import in_draft_layer
from dtype_lint.judge.overflow.site_findings import Site, overflow_finding
from dtype_lint.numerics.formats import FP16, FP32
from dtype_lint.results.findings import Finding
from dtype_lint.results.ledger import SiteEntry, SiteId, SiteState
from dtype_lint.util.text import engine_versions


class BoundedSite(NamedTuple):
    instance: Instance
    node: Node
    entry: SiteEntry
    # None where stored statistics only estimate it.
    bound: float | None
    finding: Finding | None

    @property
    def id(self) -> SiteId:
        return SiteId(*self.instance.key, self.node.index)


class _Bound(NamedTuple):
    peak: float
    fits: bool
    is_estimate: bool
    finding: Finding | None


def bounded_sites(facts: Facts) -> list[BoundedSite]:
    """In the order of the forward pass."""
    # A pattern with no model types describes a part, such as a patch embedder, that feeds the others.
    evaluations = sorted(facts.bounds, key=lambda evaluation: bool(evaluation.instance.pattern.model_types))
    return [site for evaluation in evaluations for site in _judge(facts, evaluation)]


def _judge(facts: Facts, evaluation: Evaluation) -> Iterator[BoundedSite]:
    instance = evaluation.instance
    consumers, doubt = instance.consumers(), instance.trust.doubt or facts.miswiring(instance)
    slack = 1 + facts.rule("affine-overflow").threshold("slack")
    bounds: dict[Node, _Bound] = {}
    for node, value in evaluation.values():
        peak = math.inf if value.peak is None else float(value.peak.max())
        fits, finding = peak * slack <= FP16.max, None
        if not fits and node.is_site:
            with np.errstate(all="ignore"):
                finding = overflow_finding(facts, Site(evaluation, node, value, consumers))
        bounds[node] = _Bound(peak, fits, value.statistics is not None, finding)

    in_fp32 = stay_in_fp32(facts.keep_fp32, instance, lambda node: bounds[node].fits)
    for node, bound in bounds.items():
        if node.is_site:
            state, reason, finding = _state(facts, instance, node, bound, node in in_fp32, doubt)
            entry = SiteEntry(state, node.label, reason)
            yield BoundedSite(instance, node, entry, None if bound.is_estimate else bound.peak, finding)


def _state(
    facts: Facts, instance: Instance, node: Node, bound: _Bound, in_fp32: bool, doubt: str | None
) -> tuple[SiteState, str, Finding | None]:
    pattern, finding = instance.pattern, None
    if bound.fits:
        reason = "its bound fits"
    elif in_fp32 and (bound.peak <= FP32.max or bound.is_estimate):
        reason = "it is kept in fp32"
    elif bound.finding and not in_fp32:
        finding = _attributed(facts, in_draft_layer(bound.finding) if instance.drafts_for else bound.finding, pattern)
        if finding.severity != "note":
            return "flagged", "it has a finding", finding
        reason = "the engine runs it in fp32"
    elif node.missing:
        return "unproven", "a weight that the pattern needs is absent or cannot be decoded", None
    elif math.isinf(bound.peak):
        return "unproven", "they are computed by a step, or from an input, that has no bound", None
    else:
        return (
            "unproven",
            "the worst case that the weights allow is past the limit; this is so in most healthy LLMs too",
            None,
        )
    if doubt:
        return "unproven", f"the {pattern.id} pattern may not describe this model: {doubt}", finding
    return "proved", reason, finding


def _attributed(facts: Facts, finding: Finding, pattern: Pattern) -> Finding:
    deployment = facts.deployment
    finding = replace(finding, pattern=pattern.id, sources=pattern.sources)
    if deployment.engine in pattern.fixed_in and deployment.version_in(pattern.fixed_in[deployment.engine]):
        message = f"{finding.message}, but {deployment.engine} {deployment.version} runs this step in fp32"
        return replace(finding, severity="note", message=message, fix="", effect="", keep_fp32=[])
    if pattern.fixed_in:
        engines = engine_versions(pattern.fixed_in)
        return replace(
            finding, fix=f"{finding.fix}\nOr use {engines}, which run this step in fp32 (say so with --engine)."
        )
    return finding
