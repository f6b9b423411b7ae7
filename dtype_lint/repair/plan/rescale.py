"""Repairing an overflow by dividing the values that are too large, in a way that keeps the model's outputs."""

from collections.abc import Iterator, Sequence

from dtype_lint.checkpoint.checkpoint import Component
from dtype_lint.collect.facts import Facts
from dtype_lint.flow import ops
from dtype_lint.flow.graph import Instance
from dtype_lint.flow.scaling import ScaleGroup
from dtype_lint.judge.overflow.sites import bounded_sites
from dtype_lint.knowledge.repairs import repair_facts
from dtype_lint.observe.run.residual import residual_sums
from dtype_lint.repair.plan.divisors import Divisors, why_not_rescalable
from dtype_lint.repair.plan.force_upcast import without_upcast
from dtype_lint.repair.plan.norm_epsilons import follow_with_epsilons
from dtype_lint.repair.plan.offer import Answer, CannotRepair, NoRepair, Offer
from dtype_lint.repair.plan.peaks import NodePeak, fed_peaks, node_peaks, run_peaks, smallest_mean_squares
from dtype_lint.results.findings import Finding
from dtype_lint.results.repairs import Edit, Multiply, Repair, SetJson
from dtype_lint.settings.implied_targets import type_refused_in_fp16
from dtype_lint.util.text import counted, listing, printable, some
from dtype_lint.weights.ends import text_config
from dtype_lint.weights.resolve import Model

# It is repaired even as a note, so that a pipeline can stop running its VAE in fp32.
_UNLESS_UPCAST = "overflow-unless-upcast"
# The rules whose findings a rescale can repair.
TOO_LARGE = (
    *("activation-overflow", "low-headroom", "affine-overflow", "norm-overflow", "embedding-overflow"),
    *("standardize-overflow", "cast-overflow", _UNLESS_UPCAST),
)
_NEVER_RESCALED = {
    "attention-score-overflow": "Dividing the scores would change what the model attends to.",
    "norm-square-overflow": "Dividing the input this far would make the squares of its small values zero in fp16.",
}
_IN_DRAFT = "It is in the draft layer, whose outputs `fix` does not compare, so a rescale could not be verified."
_NAMED_PLACES = 3
_SAME_OUTPUTS = ", which does not change the model's outputs"


def plan(facts: Facts, findings: Sequence[Finding]) -> Iterator[Answer]:
    """`findings` already have the repairs of the other planners."""
    for position, finding in enumerate(findings):
        if finding.rule in _NEVER_RESCALED and finding.severity != "note":
            yield NoRepair([position], _NEVER_RESCALED[finding.rule])
    pending = {
        position: finding
        for position, finding in enumerate(findings)
        if finding.rule in TOO_LARGE and (finding.severity != "note" or finding.rule == _UNLESS_UPCAST)
    }
    if not (pending and facts.target.is_narrow):
        return
    if damage := list(filter(_is_damage, findings)):
        # Where `fix` repairs the damage, it then measures the values again and plans on those.
        repaired = {finding.module for finding in damage if finding.repair is not None}
        if lasting := next((finding for finding in damage if finding.module not in repaired), None):
            yield NoRepair(list(pending), f"The {lasting.rule} error has to be repaired first.")
        return
    yield from _rescale_flows(facts, pending)


def _rescale_flows(facts: Facts, pending: dict[int, Finding]) -> Iterator[Answer]:
    """A module can be in several flows, so a finding gets no repair only once they have all been tried."""
    sites = bounded_sites(facts)
    obstacles: dict[int, str] = {}
    offers: dict[Instance, Offer] = {}
    planned: dict[Instance, Divisors] = {}
    for instance in facts.instances:
        if instance.drafts_for:
            modules = {peak.reported_at for peak in node_peaks(facts, instance, sites)}
            obstacles = {position: _IN_DRAFT for position in pending if pending[position].module in modules} | obstacles
            continue
        divisors = Divisors(instance)
        peaks = [*node_peaks(facts, instance, sites), *fed_peaks(facts, divisors, sites)]
        by_module: dict[str | None, list[NodePeak]] = {}
        for peak in peaks:
            by_module.setdefault(peak.reported_at, []).append(peak)
        in_flow = [position for position, finding in pending.items() if finding.module in by_module]
        if not in_flow:
            continue
        if doubt := _doubt(facts, instance):
            obstacles |= dict.fromkeys(in_flow, doubt)
            continue
        repairable = []
        for position in in_flow:
            if obstacle := _obstacle(divisors, by_module[pending[position].module]):
                obstacles[position] = obstacle
            else:
                repairable.append(position)
        if not repairable:
            continue
        try:
            offers[instance] = Offer(repairable, _repair(facts, divisors, peaks))
            planned[instance] = divisors
        except CannotRepair as reason:
            yield NoRepair(repairable, str(reason))
        for position in repairable:
            del pending[position]
    for instance, offer in offers.items():
        yield Offer(offer.findings, without_upcast(offer.repair, instance, facts, planned))
    for position in pending:
        yield NoRepair([position], obstacles.get(position, "No pattern describes this part of the model."))


def _is_damage(finding: Finding) -> bool:
    # If a scale that looks inverted got no repair, it may be right, and its weights may really be that large.
    may_be_true = finding.rule == "scale-inverted" and finding.repair is None
    return finding.rule in repair_facts().damage and finding.severity == "error" and not may_be_true


def _doubt(facts: Facts, instance: Instance) -> str | None:
    pattern, component = instance.pattern, instance.model.component
    if adapter := next((model.component for model in facts.models if model.component.is_adapter), None):
        return adapter_obstacle(adapter.weight_set.label)
    if refused := type_refused_in_fp16(component.model_types()[:1], facts.deployment):
        return f"The engine that you named refuses {refused} models in fp16, so a copy for fp16 would be of no use."
    if any(weight not in facts.scans for weight in instance.model.weights) and (
        instance.trust.doubt or instance.trust.obstacle
    ):
        return "A rescale needs the tensors that --include or --exclude leave out."
    doubt = instance.trust.doubt or facts.miswiring(instance) or (instance.trust.obstacle if pattern.exact else None)
    return doubt and f"The {pattern.id} pattern may not describe this model: {doubt}."


def adapter_obstacle(file: str) -> str:
    return (
        f"The adapter {printable(file)} would not fit the rescaled weights. "
        "Merge it into them first, or move it out of the model's folder."
    )


def _obstacle(divisors: Divisors, peaks: Sequence[NodePeak]) -> str | None:
    for peak in peaks:
        groups = divisors.groups_of(peak)
        if all(group.fixed_by for group in groups):
            return f"This value cannot be made smaller: {groups[0].fixed_by if groups else 'it is not used'}."
    return None


def _repair(facts: Facts, divisors: Divisors, peaks: Sequence[NodePeak]) -> Repair:
    # Values with no finding get the same headroom, since the model has to be rewritten anyway.
    for peak in peaks:
        divisors.make_room(peak)
    if not divisors.chosen:
        raise CannotRepair("No value that can be divided is large enough to need it.")
    divisors.lift_small_weights(run_peaks(facts, divisors.instance))
    if reason := why_not_rescalable(divisors.factors()):
        raise CannotRepair(reason)
    places = _places(divisors)
    config_edits, disturbed = follow_with_epsilons(divisors, smallest_mean_squares(facts, divisors.instance))
    edits = list(divisors.edits())
    if tensor := _loses_block_scales(facts, divisors.instance.model, edits):
        raise CannotRepair(
            f"The block scales in {printable(tensor)} would become too small for their format, and Marlin zeroes those."
        )
    remarks = []
    for source, table in divisors.tied.items():
        if table in divisors.chosen:
            remarks.append(
                f"The head is tied to the embedding, so the output of {printable(source.nodes[0].label)} is "
                f"multiplied by {divisors.chosen[table]:,.0f}. The logits stay the same."
            )
    if (divisor := divisors.unused_tied_head_divisor()) != 1:
        remarks.append(
            "This model is taken to be used for its last hidden state, which stays the same. If you load it with a "
            f"language head that is tied to the embedding, the logits will be {divisor:,.0f} times too small."
        )
    if any(isinstance(edit, Multiply) and edit.offset for edit in edits):
        config_edits += _loading_in_fp16(divisors.instance.model.component)
        remarks.append(
            "Gains that are stored as 1 + weight were changed, and bf16 cannot hold them. "
            "So the copy is for fp16 or fp32 only, and its config asks for float16."
        )
    if disturbed:
        names = some([printable(node.label) for node in disturbed])
        remarks.append(f"The epsilon of {names} cannot be kept in proportion to its input, so the outputs will move.")
    return Repair(
        kind="rescale",
        summary=f"Divide {places}{'' if disturbed else _SAME_OUTPUTS}.",
        edits=[*edits, *config_edits],
        remarks=remarks,
        changes_last_hidden_state=any(divisors.of(head.inputs[0]) != 1 for head in divisors.heads),
    )


def _loses_block_scales(facts: Facts, model: Model, edits: Sequence[Edit]) -> str | None:
    """The first tensor whose block scales would become subnormal, which the Marlin kernel reads as zero.

    Fused NVFP4 projections share a global scale, so the block scales of one may have to take the whole factor.
    """
    factors = {edit.tensor: edit.factor for edit in edits if isinstance(edit, Multiply) and edit.factor < 1}
    for weight, tally in facts.scales_in_use(model, "weight"):
        name = tally.scale.tensor.name
        # The name leaves out MLX's NVFP4, which Marlin never runs. Verification measures what that loses to rounding.
        if weight.scheme_name == "nvfp4" and name in factors and not tally.stays_normal(factors[name]):
            return name
    return None


def _loading_in_fp16(component: Component) -> list[SetJson]:
    """Loaders take the dtype from the config. Some read the outer one, and others that of the text model."""
    config = component.config
    text, keys = text_config(component), ("dtype", "torch_dtype")
    outer = [[key] for key in keys if key in config] or [["dtype"]]
    inner = [[name, key] for name, section in config.items() if section is text for key in keys if key in text]
    return [SetJson(component.config_file, path, "float16") for path in (*outer, *inner)] if config else []


def _places(divisors: Divisors) -> str:
    """In words, the values that are divided, and by how much."""
    sums = residual_sums(divisors.scaling.nodes) if divisors.instance.pattern.exact else {}

    def name(group: ScaleGroup) -> str:
        first = min(group.nodes, key=lambda node: node.index)
        # In a convolutional model, each convolution on the stream itself starts a new group.
        terms = (node.inputs[0] for node in group.nodes if isinstance(node.op, ops.Add))
        if start := next((node for node in terms if node and isinstance(node.op, ops.Convolution)), None):
            return f"the stream from {printable(start.label)} on"
        if sum(node in sums for node in group.nodes) > 1:
            return "the residual stream"
        source = first.inputs[0] if isinstance(first.op, ops.Split) else None
        if source and isinstance(first.op, ops.Split):
            return f"the {first.op.split[first.part]} part of the output of {printable(source.label)}"
        return f"the output of {printable(first.label)}"

    chosen = sorted(divisors.chosen.items(), key=lambda item: (-len(item[0].nodes), -item[1]))
    named = [f"{name(group)} by {divisor:,.0f}" for group, divisor in chosen[:_NAMED_PLACES]]
    if rest := chosen[_NAMED_PLACES:]:
        named.append(f"{counted(len(rest), 'other value')} by up to {max(divisor for _, divisor in rest):,.0f}")
    return listing(named)
