"""What a check is given: all that is known about one source under one target. It cannot read the source."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, reduce

from msgspec import Struct

from dtype_lint.checkpoint.checkpoint import IndexFault
from dtype_lint.collect.pattern_comparison import PatternComparison, compare
from dtype_lint.collect.reference import OpenReference
from dtype_lint.collect.tied_heads import TiedHead
from dtype_lint.flow.bounds.evaluation import Evaluation
from dtype_lint.flow.graph import Instance
from dtype_lint.flow.serving import Serving
from dtype_lint.numerics.targets import Target
from dtype_lint.observe.observation import Observation
from dtype_lint.results.findings import Skipped
from dtype_lint.rulebook.load import Rulebook
from dtype_lint.rulebook.writer import Writer
from dtype_lint.scan.scales import ScaleTally
from dtype_lint.scan.tally import WeightScan
from dtype_lint.settings.deployment import Deployment
from dtype_lint.util.globs import ModuleGlobs
from dtype_lint.weights.adapter.merge import Merge
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Scale, ScaleRole, Weight


class Facts(Struct, frozen=True, kw_only=True, dict=True):
    target: Target
    # Why this target, where the user chose none.
    target_reason: str | None
    deployment: Deployment
    keep_fp32: ModuleGlobs
    activation_amax: tuple[tuple[ModuleGlobs, float], ...]
    rules: Rulebook

    # The name of every file of the source.
    files: Collection[str]
    models: tuple[Model, ...]
    index_faults: tuple[IndexFault, ...]
    unread_files: tuple[Skipped, ...]
    instances: tuple[Instance, ...]
    tied_heads: Mapping[Model, TiedHead]
    # Only the weights that --include and --exclude chose.
    scans: Mapping[Weight, WeightScan]
    # The error that stopped the reading, if one did. Bounds, runs, probes and comparisons may then be missing.
    failure: str | None
    # The weights that have no scan because of that error. A check must not take them to be absent or sound.
    unread: frozenset[Weight]
    # Empty unless the target is fp16.
    bounds: tuple[Evaluation, ...]
    # False with --no-run.
    runs_models: bool
    is_deep: bool
    max_kl: float | None
    # What the engine rounds in each model that was run or probed.
    servings: Mapping[Model, Serving]
    runs: Mapping[Instance, Observation]
    # Why a model has no run.
    not_run: Mapping[Model, str]
    # Why a model's run left out some of the user's prompts.
    prompts_not_run: Mapping[Model, str]
    # Those of --image and --audio that were given, and that no run of a model took.
    unused_files: Mapping[Model, set[str]]
    probes: Mapping[Model, Observation]
    reference: OpenReference | None
    # None and empty unless --base merged an adapter. `models` then holds the merged model, and not the adapter.
    merge: Merge | None
    adapter_scans: Mapping[Weight, WeightScan]

    @cached_property
    def partial(self) -> bool:
        """Whether some weight has no scan."""
        return len(self.scans) < sum(len(model.weights) for model in self.models)

    @cached_property
    def comparisons(self) -> dict[Instance, PatternComparison]:
        """How each pattern of a probed model compares with what transformers computed."""
        tolerance = self.rule("pattern-mismatch").threshold("tolerance")
        sketches = {instance: run.sketches for instance, run in self.runs.items()}
        bounds = {evaluation.instance: evaluation for evaluation in self.bounds}
        return {
            instance: compare(sketches.get(instance, {}), bounds.get(instance), self.probes[instance.model], tolerance)
            for instance in self.instances
            # transformers does not run a draft layer.
            if instance.model in self.probes and not instance.drafts_for
        }

    def miswiring(self, instance: Instance) -> str | None:
        """Why the pattern cannot be trusted, if the probe showed that the model computes something else."""
        comparison = self.comparisons.get(instance.drafts_for or instance)
        mismatch = comparison and comparison.mismatch
        return f"it differs from transformers at {mismatch.module}" if mismatch else None

    @cached_property
    def trusted_runs(self) -> dict[Instance, Observation]:
        return {instance: run for instance, run in self.runs.items() if not self.miswiring(instance)}

    @cached_property
    def observations(self) -> dict[Model, Observation]:
        """All that was seen of each model. Where both the run and the probe reached a module, the probe wins."""
        runs: dict[Model, Observation] = {}
        # The text model comes first, since its damage and its perplexity are the model's.
        for instance, run in sorted(self.trusted_runs.items(), key=lambda entry: bool(entry[0].pattern.part)):
            earlier = runs.get(instance.model)
            runs[instance.model] = earlier.completed_by(run, is_another_part=True) if earlier else run
        seen = {model: [each[model] for each in (self.probes, runs) if model in each] for model in self.models}
        return {model: reduce(Observation.completed_by, both) for model, both in seen.items() if both}

    def scanned(self, model: Model) -> Sequence[tuple[Weight, WeightScan]]:
        return self._scanned[model]

    @cached_property
    def _scanned(self) -> dict[Model, list[tuple[Weight, WeightScan]]]:
        scans = self.scans
        return {
            model: [(weight, scan) for weight in model.weights if (scan := scans.get(weight))] for model in self.models
        }

    def is_used(self, weight: Weight, scale: Scale) -> bool:
        if scale.role == "kv":
            return self.deployment.quantizes_cache(by_config=scale.used)
        return scale.used and not (scale.role == "input" and self.deployment.runs_weight_only(weight.scheme_name))

    def scales_in_use(self, model: Model, role: ScaleRole) -> Sequence[tuple[Weight, ScaleTally]]:
        """The scales of one role that the engine will use, and that hold at least one ordinary number."""
        return self._scales_in_use.get((model, role), ())

    @cached_property
    def _scales_in_use(self) -> dict[tuple[Model, ScaleRole], list[tuple[Weight, ScaleTally]]]:
        by_role = defaultdict(list)
        for model, scanned in self._scanned.items():
            for weight, scan in scanned:
                for tally in scan.scales:
                    if tally.high and self.is_used(weight, tally.scale):
                        by_role[model, tally.scale.role].append((weight, tally))
        return by_role

    def has_unread(self, model: Model) -> bool:
        return model in self._models_with_unread

    @cached_property
    def _models_with_unread(self) -> set[Model]:
        return {model for model in self.models if self.unread and not self.unread.isdisjoint(model.weights)}

    def rule(self, id: str) -> Writer:
        target = self.target.compute_dtype or self.target
        return Writer(self.rules.check(id), self.short_name, target.name, self.deployment.wider_advice)

    def short_name(self, module: str) -> str:
        """The last part of the name, where no other module ends in it."""
        leaf = module.rpartition(".")[2]
        return leaf if self._modules_by_leaf[leaf] == 1 and module in self._modules and not leaf.isdecimal() else module

    @cached_property
    def _modules(self) -> set[str]:
        return {weight.module for model in self.models for weight in model.weights}

    @cached_property
    def _modules_by_leaf(self) -> Counter[str]:
        return Counter(module.rpartition(".")[2] for module in self._modules)
