"""From the facts about one source and one target to a Report."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from dtype_lint.collect.facts import Facts
from dtype_lint.collect.survey import Survey
from dtype_lint.judge import caveats, summaries
from dtype_lint.judge.commands import command_line
from dtype_lint.judge.deployment import adapter_serving, advisories, hardware
from dtype_lint.judge.files import adapter, ignore_lists, loader_files, quantization_config, single_files
from dtype_lint.judge.files.structure.combine import check_headers, check_structure
from dtype_lint.judge.ledger_entries import ledger_of
from dtype_lint.judge.output import calibration, garbled, kl_limit, rescaled_copy
from dtype_lint.judge.overflow import measured, pattern_mismatch
from dtype_lint.judge.overflow.fp32_remedy import with_fp32_remedy
from dtype_lint.judge.overflow.sites import BoundedSite, bounded_sites
from dtype_lint.judge.quantization_advice import advice_for
from dtype_lint.judge.questions import probe_can_help, questions_of
from dtype_lint.judge.values import marlin, packing, quantization_cost, router_bias, stored_values, token_rows, zeros
from dtype_lint.judge.values.scales import (
    fused,
    input_clipping,
    inversion,
    layout_faults,
    outliers,
    smoothing,
    unusable,
)
from dtype_lint.numerics import targets
from dtype_lint.numerics.formats import FP16
from dtype_lint.numerics.targets import Target
from dtype_lint.results.causes import Causes
from dtype_lint.results.findings import (
    SEVERITIES,
    ComponentVerdict,
    Finding,
    LayerPeak,
    Report,
    UnmatchedEntry,
    verdict_of,
)
from dtype_lint.results.ledger import Ledger
from dtype_lint.results.questions import QUESTIONS, Question, QuestionName
from dtype_lint.settings.baseline import Scope, SourceBaseline
from dtype_lint.settings.options import Setup
from dtype_lint.util.globs import ModuleGlobs
from dtype_lint.util.progress import in_steps
from dtype_lint.util.text import counted, natural_key, some

Check = Callable[[Facts], Iterable[Finding]]

# By the question that they answer. Each looks only at the facts, so their order changes nothing.
CHECKS: Mapping[QuestionName | None, Sequence[Check]] = {
    "files": (adapter.check, ignore_lists.check, loader_files.check, quantization_config.check, check_structure),
    "values": (
        fused.check,
        input_clipping.check,
        layout_faults.check,
        smoothing.check,
        marlin.check_scales,
        packing.check,
        quantization_cost.check,
        router_bias.check,
        inversion.check,
        outliers.check,
        unusable.check,
        stored_values.check,
        token_rows.check,
        zeros.check,
    ),
    "overflow": (measured.check_epsilons, marlin.check_overflows, measured.check_overflows, pattern_mismatch.check),
    "output": (garbled.check, calibration.check, rescaled_copy.check, kl_limit.check_prediction),
    "reference": (lambda facts: facts.reference.findings(facts) if facts.reference else (), kl_limit.check_reference),
    # These are about the deployment, and not about the checkpoint.
    None: (adapter_serving.check, hardware.check),
}


class _Judgement(NamedTuple):
    sites: list[BoundedSite]
    ledger: Ledger
    findings: list[Finding]
    reported: list[Finding]
    silenced: list[Finding]
    # The silenced findings that the baseline does not accept.
    ignored: list[Finding]
    questions: dict[QuestionName, Question]


def judge(survey: Survey, facts: Facts) -> Report:
    """`facts` are the survey's, for one target."""
    target = facts.target
    checkpoint = survey.checkpoint.for_target(target.name)
    sites, ledger, findings, reported, silenced, ignored, questions = _judgement(survey, facts)
    verdict, scope = verdict_of(questions, reported, silenced), _scope(survey, target)
    is_whole = not (facts.failure or facts.partial)
    # A run ends at its first NaN, so accepting that finding would accept whatever comes after it.
    is_answered = not any(seen.non_finite for seen in facts.observations.values())
    unmatched = survey.baseline.unmatched(findings, scope) if survey.baseline and is_whole else []
    unmatched = [entry for entry in unmatched if _was_checked(entry.rule, survey.setup)]
    remarks = [*checkpoint.remarks, *single_files.remarks(facts), *caveats.remarks(facts), *survey.setup.remarks]
    if survey.baseline:
        remarks += _baseline_remarks(survey.baseline, scope, unmatched, reported)
    if survey.reference:
        remarks += survey.reference.remarks()
    if not survey.setup.base:
        remarks += adapter.how_to_merge(facts, survey)
    if survey.setup.revision and checkpoint.store.revision is None:
        remarks.append("--revision has no effect on a source that is not on the Hub.")
    serious = {finding.evidence for finding in findings if finding.severity != "note"}
    if serious == {"advisory"} and ledger.is_settled and any(weight.scales for weight in facts.scans):
        remarks.append("No stored value or scale is at fault. If the output is garbage, suspect the engine or the GPU.")
    advice = None if facts.failure else advice_for(facts, findings)
    return Report(
        source=checkpoint.source,
        revision=checkpoint.store.revision,
        target=target.name,
        verdict=verdict,
        findings=reported,
        coverage=ledger.coverage(sorted({evaluation.instance.pattern.id for evaluation in facts.bounds})),
        target_reason=facts.target_reason,
        limit=target.cast.max if target.cast else None,
        files=facts.merge.adapter.component.files if facts.merge else checkpoint.weight_files,
        quantized_as=sorted({weight.scheme.name for weight in facts.scans if weight.scheme}),
        remarks=list(dict.fromkeys(remarks)),
        silenced=len(silenced),
        layers=summaries.layer_peaks(facts) or _layer_bounds(sites),
        probe=summaries.probe_summary(facts),
        run=summaries.run_summary(facts),
        not_tried=caveats.not_tried(facts),
        assumptions=list(caveats.assumptions(facts)),
        probe_can_help=probe_can_help(facts, questions),
        reference=facts.reference.summary(facts) if facts.reference else None,
        advice=advice,
        incomplete=facts.failure,
        base=survey.setup.base_name,
        components=list(_component_verdicts(survey, facts)),
        config=survey.setup.config,
        questions=questions,
        gpu=scope.gpu,
        engine=scope.engine,
        passes_with_baseline=verdict != "pass" and is_answered and verdict_of(questions, reported, ignored) == "pass",
        unmatched_baseline_entries=unmatched,
        weight_bytes=advice.quantized_bytes if advice else summaries.weight_bytes(facts),
        fp16_command=_fp16_command(survey, facts),
        digest=survey.digest,
    )


def silenced_findings(survey: Survey, facts: Facts) -> list[Finding]:
    """Those that the options or the baseline keep out of the report, which only counts them."""
    return [finding for cause in _judgement(survey, facts).silenced for finding in cause.with_folded()]


def _fp16_command(survey: Survey, facts: Facts) -> str | None:
    """Someone who gets NaN and names no target or GPU may well be serving the model in fp16."""
    is_guessed = facts.target_reason is not None and facts.deployment.gpu is None
    if is_guessed and not facts.target.is_narrow and summaries.passes_fp16_limit(facts):
        return command_line("check", survey.checkpoint, targets.FP16, survey.setup)
    return None


def _was_checked(rule: str, setup: Setup) -> bool:
    if not setup.rules.is_check(rule):
        return True
    check = setup.rules.check(rule)
    if rule == "kl-limit" and setup.max_kl is None:
        return False
    lacks_inputs = check.evidence == "reproduced" and not (setup.run or setup.probe)
    return not (lacks_inputs or (check.needs_reference and not setup.reference))


def _scope(survey: Survey, target: Target) -> Scope:
    deployment = survey.setup.deployment
    return Scope(target.name, str(deployment.gpu) if deployment.gpu else None, deployment.engine)


def _baseline_remarks(
    baseline: SourceBaseline, scope: Scope, unmatched: list[UnmatchedEntry], reported: list[Finding]
) -> Iterator[str]:
    if unmatched:
        names = [f"{entry.rule} in {entry.module}" if entry.module else entry.rule for entry in unmatched]
        yield (
            f"{baseline.path} accepts {counted(len(unmatched), 'fault')} that this check did not find: "
            f"{some(list(dict.fromkeys(names)), 2)}. Renew it with --write-baseline, so that none can come back unseen."
        )
    if baseline.is_for_another_deployment(scope) and any(finding.severity != "note" for finding in reported):
        yield f"{baseline.path} accepts nothing here, because it was written with another --gpu or --engine."


def _judgement(survey: Survey, facts: Facts) -> _Judgement:
    target, setup = facts.target, survey.setup
    sites = bounded_sites(facts)
    ledger = ledger_of(facts, sites)
    by_question: dict[QuestionName | None, list[Finding]] = {question: [] for question in CHECKS}
    every_check = [(question, check) for question, checks in CHECKS.items() for check in checks]
    for question, check in in_steps(f"Judging for {target.name}", every_check, len(every_check)):
        by_question[question] += check(facts)
    by_question["overflow"] += _site_findings(facts, sites)
    by_question[None] += advisories.check(facts, ledger)
    faults = {name: sum(finding.severity != "note" for finding in by_question[name]) for name in QUESTIONS}
    findings = adapter.traced_to_adapter(facts, [finding for group in by_question.values() for finding in group])
    findings = [_with_place_of_overflow(finding, facts.keep_fp32) for finding in _in_order(findings, sites)]
    causes = Causes(findings, facts.rules.causes_of)
    shown, hidden, accepted = _sift(causes, survey, target)
    reported, silenced = with_fp32_remedy(causes.fold(shown), facts, survey), causes.fold(hidden)
    ignored = causes.fold([number for number in hidden if number not in accepted])
    questions = questions_of(facts, ledger, faults, partial(command_line, "check", survey.checkpoint, target, setup))
    return _Judgement(sites, ledger, findings, reported, silenced, ignored, questions)


def _component_verdicts(survey: Survey, together: Facts) -> Iterator[ComponentVerdict]:
    """Each model is judged again by itself, because some findings, such as advisories, name no module."""
    target, checkpoint = together.target, survey.checkpoint
    if len(together.models) + len(checkpoint.weightless_folders) < 2:
        return
    for model in together.models:
        alone = _judgement(survey, survey.of_component(model).facts(target))
        name = model.component.prefix.rstrip("/") or model.component.weight_set.label
        yield ComponentVerdict(name, verdict_of(alone.questions, alone.reported, alone.silenced))
    yield from (ComponentVerdict(folder or ".", "unproven") for folder in checkpoint.weightless_folders)


def early_findings(unscanned: Survey) -> list[Finding]:
    """The errors and warnings that need no scan, and that the report for some target will show."""
    shown: dict[tuple[str, str], Finding] = {}
    scopes = [(survey, target) for survey in unscanned.by_gpu() for target in survey.targets]
    for survey, target in scopes:
        facts = survey.facts(target)
        findings = [*loader_files.check(facts), *adapter.check(facts), *check_headers(facts)]
        causes = Causes(_in_order(findings, []), facts.rules.causes_of)
        reported, _, _ = _sift(causes, survey, target)
        shown |= {
            (finding.module, finding.message): finding
            for finding in causes.fold(reported)
            if finding.severity != "note"
        }
    return list(shown.values())


def _site_findings(facts: Facts, sites: Sequence[BoundedSite]) -> Iterator[Finding]:
    """Two patterns can describe one module and find the same fault. The second is then folded under the first."""
    reported = set()
    overflowed = {excess.peak.module for seen in facts.observations.values() for excess in seen.overflows}
    for finding in (site.finding for site in sites if site.finding):
        if finding.evidence == "reachable" and finding.module in overflowed:
            continue  # the measured overflow has its own finding, with the input that caused it
        is_repeat = (finding.rule, finding.module) in reported
        reported.add((finding.rule, finding.module))
        yield replace(finding, derived_from=[*finding.derived_from, finding.module]) if is_repeat else finding


def _with_place_of_overflow(finding: Finding, keep: ModuleGlobs) -> Finding:
    """A module that is kept in fp32 cannot overflow inside, so its finding must say that its output does."""
    overflows = finding.limit == FP16.max and (finding.value or 0) > FP16.max
    if overflows and finding.evidence != "stored" and finding.severity != "note" and keep.match(finding.module):
        return replace(finding, message=f"{finding.message} where it is handed to a module that is not kept in fp32")
    return finding


def _in_order(findings: list[Finding], sites: Sequence[BoundedSite]) -> list[Finding]:
    """Worst first, and then in the order of the forward pass where a pattern gives it, or else by name."""
    if not findings:
        return []
    order: dict[str, int] = {}
    for site in sites:
        for name in (site.node.module, *(weight.module for weight in site.node.weights)):
            order.setdefault(name, len(order))

    def rank(finding: Finding) -> tuple[object, ...]:
        severity = SEVERITIES.index(finding.severity)
        if finding.evidence == "advisory":
            return severity, 2, finding.rule
        if finding.evidence == "reproduced" and finding.pattern is None:
            return severity, 1, finding.rule  # the sort is stable, and these come in the order that they were met
        place = bool(finding.module), order.get(finding.module, len(order)), natural_key(finding.module)
        return severity, 0, place, finding.rule

    return sorted(findings, key=rank)


def _sift(causes: Causes, survey: Survey, target: Target) -> tuple[list[int], list[int], set[int]]:
    """The numbers of the findings to report, of those that are silenced, and of those that the baseline accepts."""
    accepted = survey.baseline.accepted(causes, _scope(survey, target)) if survey.baseline else set()
    reported: list[int] = []
    silenced: list[int] = []
    for number, finding in enumerate(causes.findings):
        (reported if survey.setup.selection.wants(finding) and number not in accepted else silenced).append(number)
    return reported, silenced, accepted


def _layer_bounds(sites: Sequence[BoundedSite]) -> list[LayerPeak]:
    peaks: dict[str, float] = {}
    for site in sites:
        if site.bound is not None:
            name = site.node.layer or site.node.label
            peaks[name] = max(site.bound, peaks.get(name, 0))
    return [LayerPeak(name, peak, "bound") for name, peak in peaks.items()]
