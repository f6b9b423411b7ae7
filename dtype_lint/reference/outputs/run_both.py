"""Running a model and its reference on the same inputs."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from dtype_lint.collect.running import ModelRunner
from dtype_lint.flow import ops
from dtype_lint.flow.forward import Copy
from dtype_lint.flow.graph import Instance
from dtype_lint.flow.ops.rope import UnknownRope
from dtype_lint.flow.rows import CannotRun, Sample, Tokens
from dtype_lint.flow.serving import Serving, Side
from dtype_lint.flow.trust import unusual_storage
from dtype_lint.observe.media import in_prompts
from dtype_lint.observe.media.makers import media_samples
from dtype_lint.observe.media.request import Purpose
from dtype_lint.observe.outputs.distance import (
    CannotStart,
    FailsToRun,
    NotComparable,
    OutputDistance,
    Trace,
    allowing_for_rotation,
    combined,
)
from dtype_lint.observe.outputs.job import Job, stated_job
from dtype_lint.observe.probe.request import make_request
from dtype_lint.observe.run.input_rows import InputFlow
from dtype_lint.observe.run.parts import FedFeatures
from dtype_lint.observe.run.passes import Passes, RunPlan, bytes_of, one_blas_thread, passes_over, waves
from dtype_lint.reference.outputs.run_pair import RunPair, TextWork
from dtype_lint.reference.weights.differences import WeightComparison
from dtype_lint.results.outputs import OutputSummary
from dtype_lint.settings.options import Setup
from dtype_lint.weights.weight import Undecodable


def compared_outputs(
    ours: Side, theirs: Side, pair: RunPair, weights: WeightComparison, setup: Setup, executor: Executor
) -> OutputSummary:
    """The probe goes first, since it also runs towers."""
    comparison = _Comparison((ours, theirs), setup, executor, pair)
    outputs = comparison.summary(by_probe=bool(setup.probe))
    if outputs.not_compared and not outputs.compared_by and setup.probe and setup.run:
        by_run = comparison.summary(by_probe=False)
        if by_run.not_compared:
            by_run = replace(
                by_run,
                not_compared="; ".join(dict.fromkeys((by_run.not_compared, outputs.not_compared))),
                only_reference_runs=by_run.only_reference_runs or outputs.only_reference_runs,
            )
        outputs = by_run
    return allowing_for_rotation(outputs) if weights.relation == "rotated" else outputs


def outputs_apart(
    ours: Side, theirs: Side, setup: Setup, executor: Executor, *, by_probe: bool, by_hidden_states: bool = False
) -> OutputSummary:
    """How far our outputs are from theirs. If they cannot be compared in the way asked for, the summary says why.

    `by_hidden_states` is stricter for an embedder or a classifier than its own outputs are.
    """
    pair = RunPair((ours.model, theirs.model), setup, by_hidden_states=by_hidden_states)
    return _Comparison((ours, theirs), setup, executor, pair).summary(by_probe=by_probe)


class _Comparison(Struct, frozen=True):
    sides: tuple[Side, Side]
    setup: Setup
    executor: Executor
    pair: RunPair

    @property
    def _parting(self) -> float:
        return self.setup.rules.check("outputs-differ").threshold("parting")

    def summary(self, *, by_probe: bool) -> OutputSummary:
        if not (by_probe or self.setup.run):
            return OutputSummary(not_compared="--no-run turns that off")
        for name, side in zip(("this checkpoint", "the reference"), self.sides, strict=True):
            if reason := unusual_storage(side.model.component):
                return OutputSummary(not_compared=f"{name} cannot be run as it is served: {reason}")
        try:
            with np.errstate(all="ignore"):
                outputs = self._by_probe() if by_probe else self._by_run()
        except FailsToRun as problem:
            outputs = OutputSummary(not_compared=str(problem), only_reference_runs=True)
        except NotComparable as problem:
            return OutputSummary(not_compared=str(problem), only_reference_runs=isinstance(problem, CannotStart))
        return replace(outputs, compared_by="probe" if by_probe else "run", rounded=self.sides[0].serving.in_words())

    def _by_probe(self) -> OutputSummary:
        request = self.setup.probe or make_request(self.setup.prompts, [], [])
        # This loads torch, so it waits until the line above has checked that torch is installed.
        from dtype_lint.reference.outputs.from_probe import compare_by_probe

        pools = not self.pair.by_hidden_states and all(
            stated_job(side.model.component) == "embeddings" for side in self.sides
        )
        return compare_by_probe(self.sides, request, self.pair.samples, self._parting, self.setup.progress, pools=pools)

    def _by_run(self) -> OutputSummary:
        """The model on text, its other parts, and each flow that starts at an input, such as a patch embedder."""
        (our_instances, ours, our_flows), (_, theirs, their_flows) = self.pair.runnables
        our_plan, their_plan = ours.main_plan, theirs.main_plan
        we_run, they_run = bool(our_flows or ours.parts), bool(their_flows or theirs.parts)
        if not our_plan and (their_plan or (they_run and not we_run)):
            obstacles = (f": {instance.trust.obstacle}" for instance in our_instances if instance.trust.obstacle)
            raise CannotStart(f"no pattern can run this checkpoint{next(obstacles, '')}")
        if not their_plan and (our_plan or not they_run):
            raise NotComparable(f"no pattern can run {'the reference' if our_plan or we_run else 'this checkpoint'}")
        summaries = [self._on_text(self.pair.text)] if self.pair.text else []
        # An export may leave out a tower, which the comparison of the weights reports.
        if len(our_flows) == len(their_flows):
            summaries += map(self._on_input, our_flows, their_flows)
        if len(ours.parts) == len(theirs.parts):
            summaries += self._on_media((ours, theirs))
        if not summaries:
            raise NotComparable("the patterns find other parts in the reference")
        return combined(summaries)

    def _on_media(self, runners: tuple[ModelRunner, ModelRunner]) -> Iterator[OutputSummary]:
        """Both sides get the reference's inputs, and each text model the features of its own towers."""
        purpose: Purpose = "deep" if self.setup.deep else "short"
        features: dict[Instance, list[Sample]] = {}
        for plans in zip(runners[0].parts, runners[1].parts, strict=True):
            request = runners[1].media_request(plans[1], purpose, features)
            try:
                samples = list(media_samples(request))
            except CannotRun as problem:
                raise NotComparable(f"the reference cannot be run: {problem}") from None
            # A VAE is judged by its worst image, since an epsilon that harms a flat one hides among the others.
            is_vae = isinstance(plans[1].media_input, ops.Picture | ops.Latents)
            for some in ([sample] for sample in samples) if is_vae else [samples]:
                yield self._on_samples(plans, (some, some), features, by_direction=request.feeds_text)
        ours, theirs = (runner.main_plan for runner in runners)
        if ours and theirs and features:
            requests = [runners[1].media_request(plan, purpose, features) for plan in (ours, theirs)]
            prompts = [list(in_prompts.samples(request, is_compared=True)) for request in requests]
            if all(prompts):
                yield self._on_samples((ours, theirs), prompts, features, by_direction=False)

    def _on_samples(
        self,
        plans: Sequence[RunPlan],
        samples: Sequence[Sequence[Sample]],
        features: dict[Instance, list[Sample]],
        *,
        by_direction: bool,
    ) -> OutputSummary:
        """It adds what each plan feeds to `features`."""
        jobs = [Job.of(plan, by_hidden_states=True) for plan in plans]
        inputs = {
            plan.instance: [Tokens(wave) for wave in waves([], own)] for plan, own in zip(plans, samples, strict=True)
        }
        rows = min(job.logit_rows for job in jobs)

        def traces(job: Job, passes: Passes, serving: Serving) -> Iterator[Trace]:
            fed, earlier = FedFeatures(), features.get(job.plan.instance, [])
            for tokens in inputs[job.plan.instance]:
                if job.head or not job.plan.media_input:
                    yield from job.traces(passes, tokens, Copy(serving), rows)
                    continue
                outputs, traced = job.plan.outputs, []
                for computed in passes.forward(job.plan.nodes, tokens, [Copy(serving)]):
                    fed.see(computed, tokens.samples)
                    if computed.node in outputs:
                        values = computed.output.values
                        # A rescale of the text model divides the features too. Its own outputs show whether they fit.
                        traced.append(
                            Trace(values / (np.abs(values).mean() or 1) if by_direction else values, "vectors")
                        )
                features[job.plan.instance] = [*earlier, *fed.samples()]
                yield from traced

        distance = self._distance(jobs, traces, inputs[plans[1].instance])
        summary = distance.summary([sample.label for sample in samples[1]], self._parting)
        return replace(summary, psnr=distance.psnr) if isinstance(plans[1].media_input, ops.Latents) else summary

    def _on_input(self, ours: InputFlow, theirs: InputFlow) -> OutputSummary:
        if len(ours.plan.nodes) != len(theirs.plan.nodes) or ours.rows.shape != theirs.rows.shape:
            raise NotComparable(f"the {ours.plan.instance.pattern.id} pattern finds other steps in the reference")
        tokens = Tokens([Sample("", (0,) * len(ours.rows))])

        def traces(job: Job, passes: Passes, serving: Serving) -> Iterator[Trace]:
            *_, last = passes.forward(job.plan.nodes, tokens, [Copy(serving)], input_rows=ours.rows)
            yield Trace(last.output.values, "vectors")

        distance = self._distance([Job.of(flow.plan) for flow in (ours, theirs)], traces, [tokens])
        return replace(distance.summary([ours.description], self._parting), compared_at=ours.plan.nodes[-1].label)

    def _on_text(self, text: TextWork) -> OutputSummary:
        rows, bodies = min(job.logit_rows for job in text.jobs), self.pair.bodies

        def traces(job: Job, passes: Passes, serving: Serving) -> Iterator[Trace]:
            for tokens in text.inputs:
                if tokens is text.inputs[0] and (body := bodies.get((job.plan.instance, serving))):
                    yield from job.traces_after(body, passes, Copy(serving), rows)
                else:
                    yield from job.traces(passes, tokens, Copy(serving), rows)

        sides = zip(text.jobs, self.sides, strict=True)
        spared = sum(bytes_of(job.body) for job, side in sides if (job.plan.instance, side.serving) in bodies)
        labels = dict.fromkeys(sample.label for tokens in text.inputs for sample in tokens.samples)
        summary = self._distance(text.jobs, traces, text.inputs, spared).summary(list(labels), self._parting)
        return replace(summary, left_out=[label for label in self.setup.prompts if label not in labels])

    def _distance(
        self,
        jobs: Sequence[Job],
        traces: Callable[[Job, Passes, Serving], Iterator[Trace]],
        inputs: Sequence[Tokens],
        spared_bytes: int = 0,
    ) -> OutputDistance:
        """The reference runs first on each piece, so that a failure of the checkpoint alone can be told apart."""
        size = sum(job.bytes_read(tokens) for job in jobs for tokens in inputs) - spared_bytes
        distance = OutputDistance()
        with one_blas_thread(), self.setup.progress("Comparing outputs", size) as advance, ExitStack() as cleanup:
            our_traces, their_traces = (
                traces(
                    job,
                    cleanup.enter_context(passes_over(job.plan, side.store, self.executor, self.setup.jobs, advance)),
                    side.serving,
                )
                for side, job in zip(self.sides, jobs, strict=True)
            )
            while theirs := _next(their_traces, NotComparable, "the reference cannot be run"):
                ours = _next(our_traces, FailsToRun, "only the reference runs")
                if ours is None:
                    raise NotComparable("the reference has more outputs")
                distance.add(ours, theirs)
                del ours, theirs  # or they would still be held while the next logits are made
        return distance


def _next(traces: Iterator[Trace], failure: type[NotComparable], words: str) -> Trace | None:
    try:
        return next(traces, None)
    except CannotRun as problem:
        raise failure(f"{words}: {problem}") from None
    except (UnknownRope, Undecodable) as problem:
        # These are limits of dtype-lint, and so no evidence that the checkpoint is broken.
        raise (CannotStart if failure is FailsToRun else NotComparable)(f"{words}: {problem}") from None
