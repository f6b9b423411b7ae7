"""Input and KV scales that round or clip the measured activations badly."""

from collections.abc import Iterator

from dtype_lint.collect.facts import Facts
from dtype_lint.observe.observation import Observation, ScaleFit
from dtype_lint.results.causes import WHOLE_MODEL
from dtype_lint.results.findings import Finding


def check(facts: Facts) -> Iterator[Finding]:
    for seen in facts.observations.values():
        yield from _ranges(facts, seen)


def _ranges(facts: Facts, result: Observation) -> Iterator[Finding]:
    rule = facts.rule("calibration-error")
    schemes = {weight.module: weight.scheme_name for weight in result.used} if result.range_errors else {}
    for error in result.range_errors:
        unused = error.role == "input" and facts.deployment.runs_weight_only(schemes.get(error.module))
        unused |= error.role != "input" and not facts.deployment.quantizes_cache(by_config=True)
        if error.relative > rule.threshold("relative-error") and not unused:
            yield _range_finding(facts, error)


def _range_finding(facts: Facts, error: ScaleFit) -> Finding:
    rule = facts.rule("calibration-error")
    return rule.finding(
        "bare" if error.tensor is None else "clips" if error.clipped > error.vanished else "vanishes",
        error.module,
        tensor=error.tensor,
        derived_from=[WHOLE_MODEL],
        value=error.relative,
        limit=rule.threshold("relative-error"),
        role=(error.tensor or "").rpartition(".")[2],
        what="input" if error.role == "input" else error.role.upper(),
        error=f"{error.relative:.0%}",
        stored=error.stored,
        implied=error.implied_amax,
        amax=error.amax,
    )
