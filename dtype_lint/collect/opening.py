"""Opening a source: what its headers and its small files show."""

from collections.abc import Sequence
from concurrent.futures import Executor
from importlib.util import find_spec
from itertools import chain

from dtype_lint.checkpoint.checkpoint import Checkpoint
from dtype_lint.checkpoint.copies import read_variants
from dtype_lint.checkpoint.source import open_checkpoint
from dtype_lint.collect.base import open_merged
from dtype_lint.collect.downloads import Downloads
from dtype_lint.collect.reference import ReferenceOpener
from dtype_lint.collect.survey import GpuTargets, Seen, Survey
from dtype_lint.collect.tokenizer_trial import try_chat_template
from dtype_lint.errors import SourceError, UsageError
from dtype_lint.flow.bind import bind
from dtype_lint.numerics.targets import Target
from dtype_lint.observe.probe.diffusion.pipeline import can_be_probed
from dtype_lint.settings.implied_targets import as_served, implied_targets
from dtype_lint.settings.options import Setup
from dtype_lint.util.text import install_command
from dtype_lint.weights.resolve import Model, resolve
from dtype_lint.weights.weight import Weight


def open_source(
    source: str,
    targets: list[Target],
    setup: Setup,
    other_gpus: Sequence[Setup],
    open_reference: ReferenceOpener,
    downloads: Downloads,
    executor: Executor,
) -> Survey:
    """A survey with no weight scanned yet."""
    checkpoint = open_checkpoint(source, setup.revision, executor)
    checkpoint, merge = open_merged(checkpoint, setup.base, downloads, executor) if setup.base else (checkpoint, None)
    store = checkpoint.store
    if setup.probe and any(map(can_be_probed, checkpoint.components)) and find_spec("diffusers") is None:
        raise UsageError(f"{checkpoint.source}: --probe needs diffusers for this model; {install_command('diffusers')}")
    on_gpus = [_targets_on(gpu_setup, targets, checkpoint) for gpu_setup in (setup, *other_gpus)]
    target_names = [target.name for on_gpu in on_gpus for target in on_gpu.targets]
    checkpoint = read_variants(checkpoint, target_names, executor, setup.deployment.engine)
    if merge is None:
        downloads.add_source(checkpoint)
    models = [merge.model] if merge else [resolve(component, store) for component in checkpoint.components]
    for model in models:
        try_chat_template(model, store)
    chosen = {model: chosen_weights(model, setup) for model in models}
    if not any(chosen.values()):
        raise SourceError(f"{checkpoint.source}: --include and --exclude leave no tensor to check")
    reference = open_reference(setup, store, models, downloads, executor) if setup.reference else None
    instances = [
        bind(setup.rules.patterns_for(model.component), model, chosen[model], with_drafts=True) for model in models
    ]
    return Survey(
        setup=setup,
        checkpoint=checkpoint,
        models=models,
        targets=on_gpus[0].targets,
        target_reasons=on_gpus[0].reasons,
        other_gpus=on_gpus[1:],
        instances=list(chain.from_iterable(instances)),
        tied_heads={},
        scans={},
        bounds=[],
        seen=Seen(),
        reference=reference,
        merge=merge,
    )


def _targets_on(setup: Setup, chosen: list[Target], checkpoint: Checkpoint) -> GpuTargets:
    reasons = {} if chosen else implied_targets(checkpoint, setup.deployment)
    return GpuTargets(setup, as_served(chosen or reasons, checkpoint, setup.deployment), reasons)


def chosen_weights(model: Model, setup: Setup) -> list[Weight]:
    return [weight for weight in model.weights if _is_chosen(weight, setup)]


def _is_chosen(weight: Weight, setup: Setup) -> bool:
    """A quantized weight and its scales are chosen together."""
    if setup.include and not any(setup.include.match(tensor.name) for tensor in weight.parts):
        return False
    return not (setup.exclude and setup.exclude.match(weight.tensor.name))
