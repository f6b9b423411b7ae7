"""Filling in the ledger: how far each weight and each site was checked."""

import math
from collections.abc import Iterator, Sequence

from dtype_lint.collect.facts import Facts
from dtype_lint.flow import ops
from dtype_lint.flow.bounds.evaluation import Evaluation
from dtype_lint.flow.graph import Instance, Node
from dtype_lint.flow.trust import unusual_storage
from dtype_lint.judge.files.structure.experts import gaps_without_config
from dtype_lint.judge.output import kl_limit
from dtype_lint.judge.overflow.sites import BoundedSite
from dtype_lint.knowledge.names import names
from dtype_lint.numerics.formats import FP16
from dtype_lint.observe.observation import Observation
from dtype_lint.results.findings import Skipped
from dtype_lint.results.ledger import Gap, Ledger, SiteEntry, SiteId, WeightEntry, WeightId
from dtype_lint.results.questions import QuestionName
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight

# A block of NVFP4. Anything thinner is no matrix to a quantizer.
_SMALLEST_MATRIX = 16
_MEASURED = "it was measured on varied inputs"
_NOT_REACHED = "no input reached it, and its bound does not fit"


def ledger_of(facts: Facts, bounded: Sequence[BoundedSite]) -> Ledger:
    covered = {weight for evaluation in facts.bounds for weight in evaluation.instance.weights}
    # A stand-in for a repo's own code can find faults, but settles nothing.
    probes = {model: probe for model, probe in facts.probes.items() if not probe.is_stand_in}
    for probe in probes.values():
        covered |= (probe.used - probe.partly_used) | probe.inert
    if facts.failure:
        # Reading stopped before the patterns were evaluated. A gap says so, and these weights are not listed again.
        covered.update(weight for instance in facts.instances for weight in instance.weights)
    weights = {
        WeightId(weight.key): _weight_entry(facts, weight, weight in covered)
        for model in facts.models
        for weight in model.weights
    }
    sites: dict[SiteId, SiteEntry] = {}
    if facts.target.is_narrow:
        for model in facts.models:
            model_sites = [site for site in bounded if site.instance.model == model]
            sites.update(_site_entries(facts, model, model_sites, probes.get(model, Observation())))
        sites |= dict(_flagged_by_runs(facts, sites))
    return Ledger(weights, sites, tuple(_gaps(facts)))


def _weight_entry(facts: Facts, weight: Weight, is_covered: bool) -> WeightEntry:
    scan, tensors = facts.scans.get(weight), len(weight.parts)
    if weight in facts.unread:
        return WeightEntry("unread", weight.name, tensors, "not read, because the source failed")
    if scan is None:
        return WeightEntry("excluded", weight.name, tensors)
    if scan.skip_reason:
        return WeightEntry("unread", weight.module, tensors, scan.skip_reason)
    if facts.target.is_narrow and not is_covered and weight.is_computed_with:
        return WeightEntry("uncovered", weight.name, tensors)
    if facts.target.element and _may_be_stacked_matrices(weight) and not facts.keep_fp32.match(weight.name):
        reason = "its name does not say whether it is a stack of linear layers, so quantizing it was not tried"
        return WeightEntry("untried", weight.module, tensors, reason)
    return WeightEntry("checked", weight.name, tensors)


def _may_be_stacked_matrices(weight: Weight) -> bool:
    if len(weight.shape) < 3 or weight.experts or min(weight.shape[-2:]) < _SMALLEST_MATRIX:
        return False
    is_known = names().is_convolution(weight.module) or names().may_be_lookup_table(weight.module)
    # Other tensors of four axes are convolutions.
    return weight.is_computed_with and not is_known and (len(weight.shape) == 3 or weight.place.is_routed)


def _site_entries(
    facts: Facts, model: Model, bounded: list[BoundedSite], probe: Observation
) -> Iterator[tuple[SiteId, SiteEntry]]:
    """The probe and --deep settle what their inputs reached. They never cancel a finding of the bounds."""
    instances = [evaluation.instance for evaluation in facts.bounds if evaluation.instance.model == model]
    reached = {node for instance in instances for node in _reached_nodes(instance, probe)}
    is_measured = bool(probe.inputs)
    for instance in instances:
        if (run := facts.trusted_runs.get(instance)) and run.deep and run.deep.settled:
            reached |= {instance.nodes[index] for index in run.deep.settled}
            reached -= {
                instance.nodes[excess.order[0]] for excess in run.overflows or run.near_misses if excess.kind == "value"
            }
            is_measured = True
    # A pattern that only estimates a value from stored statistics is settled by the one that computes it.
    measured = {node.weights[0] for node in reached if _is_standardized(node) and node.inputs[0] in reached}
    reached |= {
        site.node
        for site in bounded
        if _is_standardized(site.node) and not site.node.inputs[0] and site.node.weights[0] in measured
    }
    for site in bounded:
        entry = site.entry
        if entry.state == "unproven" and site.node in reached:
            entry = SiteEntry("probed", entry.label, _MEASURED)
        elif entry.state == "unproven" and is_measured:
            entry = entry._replace(reason=_NOT_REACHED)
        yield site.id, entry
    for instance in instances:
        yield from _runtime_sites(facts, instance, reached)
    for evaluation in facts.bounds:
        if evaluation.instance.model == model and any(node.smoothed_weights for node in evaluation.instance.nodes):
            yield from _smoothed_sites(facts, evaluation, reached)
    known = {name for site in bounded for name in (site.node.module, *(weight.module for weight in site.node.weights))}
    flagged = {excess.peak.module for excess in probe.overflows or probe.near_misses}
    for module in sorted({weight.module for weight in probe.used - probe.partly_used} - known | flagged):
        entry = (
            SiteEntry("flagged", module, "it has a finding")
            if module in flagged
            else SiteEntry("probed", module, _MEASURED)
        )
        yield SiteId(model.component.prefix, None, module), entry


def _is_standardized(node: Node) -> bool:
    return isinstance(node.op, ops.Standardize) and bool(node.weights)


def _reached_nodes(instance: Instance, probe: Observation) -> set[Node]:
    """A step of a mixture stands for all of its experts, so inputs must have reached each of them."""
    if not probe.inputs:
        return set()
    wholly_used = (probe.used - probe.partly_used) | probe.inert
    # This also settles a step whose weights are stored under a name that the pattern does not know.
    if all(weight in wholly_used for weight in instance.model.weights if weight.is_computed_with):
        return set(instance.nodes)
    ran: set[Node | None] = {None}
    short_of_experts: set[Node | None] = set()
    for node in instance.nodes:
        weights = node.weights if node.op.has_weight else []
        if weights:
            has_run = any(weight in probe.used or weight in probe.inert for weight in weights)
        else:
            has_run = not node.module or probe.reached(node.module)
        # An input must have run too: a draft layer shares the model's head, which may have run without it.
        if has_run and (not node.inputs or not ran.isdisjoint(node.inputs)):
            ran.add(node)
        follows_experts = not (isinstance(node.op, ops.Mix) or short_of_experts.isdisjoint(node.inputs))
        has_experts = any(weight.place.is_routed or weight.experts for weight in weights)
        if follows_experts or (has_experts and not wholly_used >= set(weights)):
            short_of_experts.add(node)
    return {node for node in ran - short_of_experts if node}


def _runtime_sites(facts: Facts, instance: Instance, reached: set[Node]) -> Iterator[tuple[SiteId, SiteEntry]]:
    """The further sites that --attention eager and --norms fp16 add. No bound is known for them."""
    for node in instance.nodes:
        if facts.deployment.eager_attention and isinstance(node.op, ops.Attention):
            value, reason = "attention scores", "eager attention holds its scores in fp16"
        elif facts.deployment.fp16_norms and isinstance(node.op, ops.Norm):
            value, reason = "squared input", "the norm squares its input in fp16"
        else:
            continue
        label = f"{node.module} ({value})".lstrip()
        if node in reached:
            entry = SiteEntry("probed", label, _MEASURED)
        else:
            entry = SiteEntry("unproven", label, f"{reason}, and only --deep or --probe measures that")
        site = SiteId(*instance.key, node.index)
        yield site._replace(where=f"{site.where} ({value})"), entry


def _smoothed_sites(facts: Facts, evaluation: Evaluation, reached: set[Node]) -> Iterator[tuple[SiteId, SiteEntry]]:
    """The run has the smoothing factors in the weights, and an engine holds the input times them in fp16."""
    instance = evaluation.instance
    run, bounds = facts.trusted_runs.get(instance), dict[Node | None, float]()
    for node, value in evaluation.values():
        bounds[node] = math.inf if value.peak is None else float(value.peak.max())
        if not node.smoothed_weights or node.is_unused:
            continue
        tallies = (facts.scans[weight].tally("smoothing") for weight in node.smoothed_weights)
        # Half of the range is left for rounding, and for inputs that were not tried.
        limit = FP16.max / 2 / (max((tally.high for tally in tallies if tally), default=0) or 1)
        label, site = f"{node.module} (smoothed input)", SiteId(*instance.key, node.index)
        if bounds.get(node.inputs[0], math.inf) < limit and instance.trust.can_prove:
            entry = SiteEntry("proved", label, "its input's bound, times its largest factor, fits")
        elif node in reached and run and run.smoothed_inputs.get(node.index, math.inf) < limit:
            entry = SiteEntry("probed", label, _MEASURED)
        else:
            entry = SiteEntry("unproven", label, "its input, times its largest smoothing factor, may not fit")
        yield site._replace(where=f"{site.where} (smoothed input)"), entry


def _flagged_by_runs(facts: Facts, sites: dict[SiteId, SiteEntry]) -> Iterator[tuple[SiteId, SiteEntry]]:
    """Even a short run can show that a site overflows, or nearly does."""
    for instance, run in facts.trusted_runs.items():
        for excess in run.overflows or run.near_misses:
            id = SiteId(*instance.key, excess.order[0])
            # There is no such site if the source failed before the pattern's bounds had all of their weights.
            if excess.kind == "value" and (entry := sites.get(id)) and entry.state == "unproven":
                yield id, SiteEntry("flagged", entry.label, "it has a finding")


def _gaps(facts: Facts) -> Iterator[Gap]:
    def gaps(question: QuestionName, *skipped: Skipped) -> Iterator[Gap]:
        return (Gap(question, entry) for entry in skipped)

    if facts.failure:
        reason = "they may be missing, because reading stopped"
        yield from gaps("values", Skipped("the checks that need the whole model", reason))
    yield from gaps("files", *facts.unread_files)
    if facts.merge and facts.merge.mismatches:
        yield from gaps("files", Skipped("a part of the adapter", "it does not fit the base, so it was not merged"))
    if facts.reference:
        yield from gaps("reference", *facts.reference.gaps(facts.models))
    for model in facts.models:
        if model.quantization.unsupported:
            yield from gaps("values", Skipped(model.component.config_file, model.quantization.unsupported))
        yield from gaps("files", *gaps_without_config(model))
        if problem := model.vocabulary.problem:
            yield from gaps("files", Skipped(f"{model.component.prefix}tokenizer", problem))
    yield from gaps("overflow" if facts.target.is_narrow else "output", *_not_run(facts))
    yield from gaps("reference" if facts.reference else "output", *kl_limit.gaps(facts))
    if facts.target.element and all(model.component.is_adapter for model in facts.models):
        reason = "an adapter is quantized only once it is merged into its base"
        yield from gaps("values", Skipped(f"quantizing to {facts.target.name}", reason))


def _not_run(facts: Facts) -> Iterator[Skipped]:
    """What was to go through a forward pass, and did not."""
    for instance, run in facts.runs.items():
        probe = facts.probes.get(instance.model)
        # The probe takes the short run's inputs too.
        if run.is_deep or not (probe and probe.inputs and not probe.skipped):
            yield from run.skipped
    for model, probe in facts.probes.items():
        yield from probe.skipped
        if reason := unusual_storage(model.component):
            yield Skipped("probe", f"it may not have run the real model: {reason}")
    problems = [facts.prompts_not_run.get(model) for model in facts.models]
    if all(problems) and not facts.probes:
        yield Skipped("your prompts", f"not all were run: {problems[0]}")
