"""Everything that is read from a source, once, for all of its targets and GPUs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from dtype_lint.checkpoint.checkpoint import Checkpoint
from dtype_lint.collect.engine import as_engine_holds, kept_in_fp32
from dtype_lint.collect.facts import Facts
from dtype_lint.collect.reference import OpenReference
from dtype_lint.collect.tied_heads import TiedHead
from dtype_lint.errors import SourceError
from dtype_lint.flow.bounds.evaluation import Evaluation
from dtype_lint.flow.graph import Instance
from dtype_lint.flow.serving import Serving
from dtype_lint.numerics.targets import Target
from dtype_lint.observe.observation import Observation
from dtype_lint.scan.tally import WeightScan
from dtype_lint.settings.baseline import SourceBaseline
from dtype_lint.settings.options import Setup
from dtype_lint.weights.adapter.merge import Merge
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight


class Seen(NamedTuple):
    """What the forward passes showed, with activations rounded as on one GPU."""

    servings: Mapping[Model, Serving] = {}
    runs: Mapping[Instance, Observation] = {}
    probes: Mapping[Model, Observation] = {}


class GpuTargets(NamedTuple):
    """What is checked on one GPU. A GPU can imply a dtype, or make a format of weights compute in fp16."""

    setup: Setup
    targets: list[Target]
    reasons: Mapping[Target, str]
    seen: Seen = Seen()


class Survey(Struct, frozen=True, kw_only=True):
    setup: Setup
    checkpoint: Checkpoint
    models: list[Model]
    targets: list[Target]
    # Empty where the user chose the targets.
    target_reasons: Mapping[Target, str]
    instances: list[Instance]
    tied_heads: Mapping[Model, TiedHead]
    # Only the weights that --include and --exclude chose.
    scans: Mapping[Weight, WeightScan]
    bounds: list[Evaluation]
    seen: Seen
    reference: OpenReference | None
    not_run: Mapping[Model, str] = field(default_factory=dict)
    prompts_not_run: Mapping[Model, str] = field(default_factory=dict)
    unused_files: Mapping[Model, set[str]] = field(default_factory=dict)
    # The entries of the user's baseline that are for this source.
    baseline: SourceBaseline | None = None
    merge: Merge | None = None
    adapter_scans: Mapping[Weight, WeightScan] = field(default_factory=dict)
    digest: str | None = None
    # The error that stopped the reading, and the chosen weights that were not scanned because of it.
    failure: str | None = None
    unread: frozenset[Weight] = frozenset()
    # The GPUs after that of `setup`. They share the scan of this reading.
    other_gpus: Sequence[GpuTargets] = ()

    def by_gpu(self) -> list["Survey"]:
        """As if each GPU had been named alone."""
        first = GpuTargets(self.setup, self.targets, self.target_reasons, self.seen)
        return [
            replace(self, setup=setup, targets=targets, target_reasons=reasons, seen=seen, other_gpus=())
            for setup, targets, reasons, seen in (first, *self.other_gpus)
        ]

    def of_component(self, model: Model) -> "Survey":
        """As if the source held only this model."""
        return replace(self, checkpoint=replace(self.checkpoint, components=[model.component], weightless_folders=[]))

    def facts(self, target: Target) -> Facts:
        checkpoint, setup = self.checkpoint.for_target(target.name), self.setup
        models = tuple(model for model in self.models if model.component in checkpoint.components)
        scans = self.scans
        if len(models) < len(self.models):
            scans = {weight: scans[weight] for model in models for weight in model.weights if weight in scans}
        return Facts(
            target=target,
            target_reason=self.target_reasons.get(target),
            deployment=setup.deployment,
            keep_fp32=kept_in_fp32(setup, models, under_fp16=target.is_narrow),
            activation_amax=tuple(setup.activation_amax),
            rules=setup.rules,
            files=checkpoint.store.files,
            models=models,
            index_faults=tuple(checkpoint.index_faults),
            unread_files=tuple(checkpoint.skipped),
            instances=tuple(instance for instance in self.instances if instance.model in models),
            tied_heads=self.tied_heads,
            scans=scans,
            merge=self.merge,
            adapter_scans=self.adapter_scans,
            failure=self.failure,
            unread=self.unread,
            bounds=tuple(bound for bound in self.bounds if target.is_narrow and bound.instance.model in models),
            runs_models=setup.run,
            runs={
                instance: as_engine_holds(run, instance.model, setup)
                for instance, run in self.seen.runs.items()
                if instance.model in models and (target.is_narrow or not instance.drafts_for)
            },
            not_run={model: reason for model, reason in self.not_run.items() if model in models},
            prompts_not_run=self.prompts_not_run,
            unused_files=self.unused_files,
            probes={
                model: as_engine_holds(probe, model, setup)
                for model, probe in self.seen.probes.items()
                if model in models
            },
            servings=self.seen.servings,
            is_deep=setup.deep,
            max_kl=setup.max_kl,
            reference=self.reference and self.reference.as_served(self.seen.servings),
        )


class IncompleteSurvey(SourceError):
    """Reading failed midway. The partial survey is raised, not returned, so that no caller takes it for a whole one."""

    survey: Survey
