"""Running a repaired model beside the one that it was made from, as each engine would compute it."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from copy import copy as shallow_copy

from msgspec.structs import replace

from dtype_lint.collect.running import ModelRunner
from dtype_lint.flow.serving import Side
from dtype_lint.knowledge.repairs import repair_facts
from dtype_lint.observe.run.input_rows import InputFlow
from dtype_lint.reference.outputs.run_both import outputs_apart
from dtype_lint.repair.checked import Checked
from dtype_lint.repair.plan.rescale import TOO_LARGE
from dtype_lint.repair.verify.as_served import RoundedStore, held_in_fp16, serving_modes
from dtype_lint.repair.verify.verification import Verification
from dtype_lint.results.findings import Finding
from dtype_lint.results.fix import OutputCheck
from dtype_lint.results.outputs import OutputSummary
from dtype_lint.results.repairs import Repair, SetJson
from dtype_lint.settings.options import Setup
from dtype_lint.util.text import printable, some
from dtype_lint.util.threads import workers
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight

_WHY_A_RESCALE_MOVES = (
    "Dividing by a power of two is exact in float32, but not once a value is too small for fp16 or for its stored "
    "dtype, nor for a norm with a fixed epsilon."
)


def verify_outputs(source: Checked, copy: Checked, repairs: Sequence[Repair], verification: Verification) -> None:
    """Each model that the repairs reach gets an output check, if only to say why its outputs were not compared."""
    with workers(copy.survey.setup.jobs) as executor:
        for model in copy.survey.models:
            verifier = _Verifier(source, copy, model, repairs, executor, verification)
            if verifier.is_reached:
                verifier.verify()


def new_fault(source: Checked, copy: Checked) -> str | None:
    """Describes a fault that only the copy has. A value that was past the limit, and is now near it, is none."""

    def identity(finding: Finding) -> tuple[str, str]:
        # A linked component gives the copy more models than the source, and so prefixes to its names.
        return finding.rule, finding.module.rpartition("/")[2]

    known = {(identity(finding), severity) for finding in source.faults() for severity in (finding.severity, "warning")}
    for finding in copy.faults():
        is_milder = finding.severity == "warning" and (finding.rule in TOO_LARGE or finding.evidence == "advisory")
        if (identity(finding), finding.severity) not in known and not is_milder:
            kind = "an error" if finding.severity == "error" else "a warning"
            return f"The repaired model has {kind} that the source has not: {printable(finding.message)}."
    return None


class _Verifier:
    def __init__(
        self,
        source: Checked,
        copy: Checked,
        model: Model,
        repairs: Sequence[Repair],
        executor: Executor,
        verification: Verification,
    ) -> None:
        self._source, self._copy, self._model, self._repairs = source, copy, model, repairs
        self._executor, self._verification = executor, verification
        self._original = source.original_of(model)
        self._is_rescale = repairs[0].kind == "rescale"
        self._tensors = {name for repair in repairs for name in self._tensors_of(repair)}
        self._setup = shallow_copy(copy.survey.setup)
        # --no-run turns off the search for faults. An edit still has to be verified.
        self._setup.run = self._setup.run or not self._setup.probe
        self._setup.deep = False

    @property
    def is_reached(self) -> bool:
        """Two sets of weights can share a config, so an edit to it reaches both."""
        files = {edit.file for repair in self._repairs for edit in repair.edits if isinstance(edit, SetJson)}
        components = [model.component for model in (self._model, self._original) if model]
        configs = {part.config_file for part in components if part.config}
        indexes = {part.weight_set.index for part in components}
        return bool(self._tensors or files & (configs | indexes)) or len(self._copy.survey.models) == 1

    def verify(self) -> None:
        if reason := self._why_not_comparable():
            self._add(OutputSummary(not_compared=reason))
            return
        rounded = held_in_fp16(self._model, self._tensors) if self._is_rescale else []
        ours = Side(self._model, RoundedStore(self._copy.survey.checkpoint.store, rounded))
        summaries = []
        if self._setup.run:
            summaries.append(self._apart(ours, self._setup, by_probe=False))
        if self._setup.probe:
            summaries.append(self._apart(ours, self._setup, by_probe=True))
        # One way of running the model is enough, unless the other shows that the copy no longer runs.
        telling = [summary for summary in summaries if not summary.not_compared or summary.only_reference_runs]
        if self._is_rescale and telling and (unseen := self._unseen_repair(telling)):
            telling = [OutputSummary(not_compared=f"no input reaches {unseen}")]
        for summary in telling or summaries[-1:]:
            self._add(summary)
        if self._is_rescale and not self._verification.rejection:
            self._verify_as_served()

    def _apart(self, ours: Side, setup: Setup, *, by_probe: bool) -> OutputSummary:
        """Activations are not rounded, since the smallest change would then round some the other way."""
        assert self._original is not None
        theirs = Side(self._original, self._source.survey.checkpoint.store)
        return outputs_apart(ours, theirs, setup, self._executor, by_probe=by_probe, by_hidden_states=True)

    def _tensors_of(self, repair: Repair) -> set[str]:
        """The tensors of this model that a repair edits, as the copy names them."""
        prefix, tensors = self._model.component.prefix, self._model.component.tensors
        names = {edit.tensor for edit in repair.edits if not isinstance(edit, SetJson)}
        if original := self._original:
            names |= {prefix + original.local(name) for name in names if name in original.component.tensors}
            return {name for name in names if name in tensors or name in original.component.tensors}
        return names & tensors.keys()

    def _weights_with(self, tensors: set[str]) -> list[Weight]:
        return [weight for weight in self._model.weights if any(part.name in tensors for part in weight.parts)]

    def _why_not_comparable(self) -> str | None:
        if self._original is None:
            return "the check of the source did not read this model"
        if self._is_rescale:
            return None
        errors = (finding for finding in self._source.faults() if finding.severity == "error")
        if damage := next((finding for finding in errors if finding.rule in repair_facts().damage), None):
            return f"the original's are wrong, because of its {damage.rule} error"
        scales = (scale for weight in self._model.weights for scale in weight.scales)
        if self._tensors and self._tensors <= {scale.tensor.name for scale in scales if scale.role in ("input", "kv")}:
            return "only scales of activations changed, and no weight"
        return None

    def _unseen_repair(self, summaries: Sequence[OutputSummary]) -> str | None:
        """Names a module of a repair whose weights no compared input went through.

        If inputs went through only some of a repair's weights, the others are listed as unverified.
        """
        seen = self._seen_weights({summary.compared_by for summary in summaries})
        for repair in self._repairs:
            edited = [weight for weight in self._weights_with(self._tensors_of(repair)) if weight.has_values]
            if edited and seen.isdisjoint(edited):
                return printable(edited[0].module)
        # Experts are all edited alike, so those that were run stand for the others.
        kinds = {weight.place.kind for weight in seen if weight.place.is_routed}
        edited = [weight for weight in self._weights_with(self._tensors) if weight.has_values]
        if unseen := [weight.module for weight in edited if weight not in seen and weight.place.kind not in kinds]:
            names = printable(some(list(dict.fromkeys(unseen))))
            self._verification.unverified.append(f"No input went through {names}, which the rescale changed too.")
        return None

    def _seen_weights(self, engines: set[str | None]) -> set[Weight]:
        seen: set[Weight] = set()
        if "run" in engines:
            instances = [instance for instance in self._copy.survey.instances if instance.model is self._model]
            flows = filter(None, map(InputFlow.of, instances))
            runner = ModelRunner(self._model, instances, self._setup)
            plans = [runner.main_plan, *runner.parts, *(flow.plan for flow in flows)]
            seen.update(weight for plan in plans if plan for node in plan.nodes for weight in node.all_weights)
        if "probe" in engines and (observation := self._copy.facts.observations.get(self._model)):
            seen |= observation.used
        return seen

    def _verify_as_served(self) -> None:
        for mode in serving_modes(self._copy.survey, self._model, self._tensors, self._setup):
            summary = self._apart(Side(self._model, mode.store), mode.setup, by_probe=False)
            check = replace(self._check(summary), served_by=mode.name)
            if summary.not_compared:
                self._verification.unverified.append(
                    f"The copy was not run as {mode.name} computes it: {summary.not_compared}."
                )
            elif mode.must_hold or not check.moved_too_far:
                self._judge(check)
            else:
                error = f"{summary.relative_error:.1%}"
                self._verification.unverified.append(
                    f"Do not serve the copy with {mode.name}: its outputs move by {error}."
                )

    def _check(self, summary: OutputSummary) -> OutputCheck:
        facts, has_estimate = repair_facts(), any(repair.kind == "estimate" for repair in self._repairs)
        return OutputCheck(
            after="rescale" if self._is_rescale else "corrections",
            outputs=summary,
            tolerance=facts.estimate_tolerance if has_estimate else facts.tolerance,
            component=self._model.component.prefix.rstrip("/"),
        )

    def _add(self, summary: OutputSummary) -> None:
        self._judge(self._check(summary))

    def _judge(self, check: OutputCheck) -> None:
        self._verification.output_checks.append(check)
        self._verification.reject(" ".join(_objections(check)) or None)


def _objections(check: OutputCheck) -> Iterator[str]:
    outputs, whose = check.outputs, f" of {printable(check.component)}" if check.component else ""
    if outputs.only_reference_runs:
        yield f"The source runs, and the copy{whose} does not: {printable(outputs.not_compared or '')}."
    elif outputs.not_compared and check.after == "rescale":
        yield f"The outputs{whose} could not be compared: {printable(outputs.not_compared)}."
        yield "With --probe, transformers runs both models."
    elif check.moved_too_far:
        where = f" in {check.served_by}" if check.served_by else ""
        moved = f"{outputs.relative_error:.2%}{where}"
        yield f"The outputs{whose} moved by {moved}, and the tolerance is {check.tolerance:.0%}."
        if check.after == "rescale":
            yield _WHY_A_RESCALE_MOVES
        if check.served_by:
            yield "If you serve it in another way, name that with --engine and --gpu."
