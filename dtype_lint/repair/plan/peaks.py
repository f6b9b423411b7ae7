"""How large each value of a flow gets, from the run, the probe, the bounds and the stored weights."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dtype_lint.collect.facts import Facts
from dtype_lint.flow import ops
from dtype_lint.flow.graph import Instance, Node
from dtype_lint.flow.ops.base import Absorbs, Undoes
from dtype_lint.flow.ops.linear import linear_shape
from dtype_lint.flow.rescale import Rescale
from dtype_lint.judge.overflow.sites import BoundedSite
from dtype_lint.knowledge.repairs import repair_facts
from dtype_lint.numerics.formats import FP16
from dtype_lint.observe.observation import Excess, Observation
from dtype_lint.weights.place import place_of
from dtype_lint.weights.weight import ceil_div

# A bound that is under fp16's limit proves that no input overflows. So the bound is brought under the limit too,
# unless that takes a divisor this many times larger than the measured value needs.
_LOOSEST_BOUND = 16
# The probe names an operation as torch does.
_TORCH_NAMES = {"add": "add", "mul": "multiply"}


class NodePeak(NamedTuple):
    node: Node
    channel: int | None
    # The magnitude that must come under the limit, with the headroom already multiplied in.
    room_needed: float
    # The module that a finding names, if this value is large enough to have one.
    reported_at: str | None


def node_peaks(facts: Facts, instance: Instance, sites: Sequence[BoundedSite]) -> Iterator[NodePeak]:
    wanted = max(facts.rule("low-headroom").threshold("headroom"), 1)
    headroom, near = max(repair_facts().headroom, wanted), FP16.max / wanted
    for index, peak in facts.runs.get(instance, Observation()).node_peaks.items():
        module = peak.module if peak.value >= near else None
        yield NodePeak(instance.nodes[index], peak.channel, peak.value * headroom, module)
    yield from _probed(facts, instance, headroom)
    slack = 1 + facts.rule("affine-overflow").threshold("slack")
    for site in sites:
        node = site.node if site.instance == instance else _estimated_node(site, instance)
        if node and (finding := site.finding) and finding.value:
            is_tight = site.bound is not None and site.bound <= finding.value * headroom * _LOOSEST_BOUND
            # No input can pass a bound, so a value that only the bound shows needs no headroom.
            needed = finding.value * (slack if finding.evidence == "reachable" and is_tight else headroom)
            proof = (site.bound or 0) * slack if is_tight else 0
            yield NodePeak(node, finding.channel, max(needed, proof), finding.module)
    for node in instance.nodes:
        if isinstance(node.op, ops.Standardize) and node.inputs[0]:
            holder = node.inputs[0]
        elif isinstance(node.op.scaling(node), Absorbs | Undoes):
            holder = node
        else:
            continue
        for weight in (*node.weights, *node.biases):
            faults = facts.scans[weight].values
            if faults and (worst := faults.overflow.get(FP16)) and worst.count:
                yield NodePeak(holder, None, abs(worst.value), weight.module)


def _estimated_node(site: BoundedSite, instance: Instance) -> Node | None:
    """This flow's node for the value that another pattern estimates from stored statistics."""
    if site.finding is None or not isinstance(site.node.op, ops.Standardize):
        return None
    return next((node.inputs[0] for node in instance.nodes if node.weights == site.node.weights), None)


def fed_peaks(facts: Facts, rescale: Rescale, sites: Sequence[BoundedSite]) -> Iterator[NodePeak]:
    """The values of towers that can only be divided along with this flow, each at the step where it enters."""
    for tower, feed, entry in rescale.edges:
        features = tower.scaling.group(feed).nodes
        yield from (
            peak._replace(node=entry) for peak in node_peaks(facts, tower.instance, sites) if peak.node in features
        )


def _probed(facts: Facts, instance: Instance, headroom: float) -> Iterator[NodePeak]:
    result = facts.probes.get(instance.model)
    if result is None:
        return
    by_module: dict[str, list[Node]] = defaultdict(list)
    for node in instance.nodes:
        if not node.is_site:
            continue
        experts = [weight.module for weight in node.weights] if node.op.has_weight else []
        for module in {node.module, *experts}:
            by_module[module].append(node)
    outputs = ops.module_outputs(instance)
    for module, nodes in by_module.items():
        last = nodes[-1]
        if module in result.module_peaks and (last in outputs or isinstance(last.op, ops.Add)):
            yield NodePeak(last, None, result.module_peaks[module] * headroom, None)
    for excess in (*result.overflows, *result.near_misses):
        if excess.kind != "value":
            continue
        peak = excess.peak
        for node in _nodes_of(excess, instance, by_module.get(peak.module, [])):
            yield NodePeak(node, peak.channel, peak.value * headroom, peak.module)


def _nodes_of(excess: Excess, instance: Instance, in_module: list[Node]) -> list[Node]:
    """The nodes that could be the torch operation that the probe saw. There may be several."""
    operation = _TORCH_NAMES.get(excess.peak.op)
    if in_module:
        return [node for node in in_module if node.operation == operation] or in_module
    layer = place_of(excess.peak.module).layer_name
    in_layer = [node for node in instance.nodes if layer and node.layer == layer and node.is_site]
    # transformers runs a mixture of experts in modules that no pattern names. Its products are told apart by width.
    for node in in_layer:
        if operation != "multiply" or not isinstance(node.op, ops.Affine):
            continue
        source, shape = node.inputs[0], linear_shape(node.weights[0], node.transposed) if node.weights else None
        if source and source.operation == operation and shape and _has_width(excess, shape[1]):
            return [source]
    mixtures = [node for node in in_layer if isinstance(node.op, ops.Mix)]
    return mixtures or [node for node in in_layer if node.operation == operation]


def _has_width(excess: Excess, width: int) -> bool:
    return excess.profile is None or len(excess.profile.peaks) == ceil_div(width, excess.profile.step)


def run_peaks(facts: Facts, instance: Instance) -> dict[int, float]:
    """The largest value that the run saw at each node, by the node's index."""
    return {index: peak.value for index, peak in facts.runs.get(instance, Observation()).node_peaks.items()}


def smallest_mean_squares(facts: Facts, instance: Instance) -> dict[int, float]:
    return facts.runs.get(instance, Observation()).smallest_mean_squares
