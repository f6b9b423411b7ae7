"""Turning force_upcast off in a VAE that a rescale makes fit in the deep run. It is kept only once verified."""

from collections.abc import Mapping

from msgspec.structs import replace

from dtype_lint.collect.facts import Facts
from dtype_lint.flow.graph import Instance
from dtype_lint.numerics.formats import FP16
from dtype_lint.observe.force_upcast import asks_for_upcast
from dtype_lint.repair.plan.divisors import Divisors
from dtype_lint.results.repairs import Repair, SetJson

_NEEDS_DEEP = (
    "force_upcast stays on, since only small images were run and values grow with an image's size. "
    "To have it turned off, run fix on the source with --deep."
)


def without_upcast(repair: Repair, instance: Instance, facts: Facts, planned: Mapping[Instance, Divisors]) -> Repair:
    """`planned` has the divisors of each flow that gets a repair."""
    component = instance.model.component
    if not asks_for_upcast(component):
        return repair
    # Both halves, of each set of weights that loads with this config.
    halves = [other for other in facts.instances if other.model.component.config is component.config]
    if not all(_will_fit(facts, half, planned.get(half)) for half in halves):
        return replace(repair, remarks=[*repair.remarks, "force_upcast stays on, since not every value will fit."])
    if not all(facts.trusted_runs[half].deep for half in halves):
        return replace(repair, remarks=[*repair.remarks, _NEEDS_DEEP])
    return replace(
        repair,
        edits=[*repair.edits, SetJson(component.config_file, ["force_upcast"], False)],
        remarks=[*repair.remarks, "force_upcast is turned off, so that pipelines run the copy in fp16."],
    )


def _will_fit(facts: Facts, half: Instance, divisors: Divisors | None) -> bool:
    run = facts.trusted_runs.get(half)
    if run is None or run.skipped or run.non_finite or any(excess.kind != "value" for excess in run.overflows):
        return False
    limit = FP16.max / max(facts.rule("low-headroom").threshold("headroom"), 1)
    peaks = ((half.nodes[index], peak.value) for index, peak in run.node_peaks.items())
    return all(value / (divisors.of(node) if divisors else 1) < limit for node, value in peaks)
