"""Starting the probe on one model, with the settings that the options and the run give."""

from collections.abc import Mapping

from msgspec.structs import replace

from dtype_lint.checkpoint.checkpoint import Checkpoint
from dtype_lint.collect.engine import kept_in_fp32
from dtype_lint.collect.running import ModelRunner, fit_limits
from dtype_lint.flow.serving import Serving
from dtype_lint.observe.inputs import Samples
from dtype_lint.observe.observation import Observation
from dtype_lint.observe.probe.diffusion.pipeline import Pipelines, diffusers_class
from dtype_lint.observe.probe.request import ProbeSettings
from dtype_lint.results.findings import Skipped
from dtype_lint.scan.batches import weight_bytes
from dtype_lint.scan.tally import WeightScan
from dtype_lint.settings.options import Setup
from dtype_lint.util.progress import shown
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight


def probe_model(
    checkpoint: Checkpoint,
    model: Model,
    scans: Mapping[Weight, WeightScan],
    setup: Setup,
    runner: ModelRunner,
    pipelines: Pipelines,
    serving: Serving,
    *,
    under_fp16: bool,
) -> Observation:
    with shown("Loading torch", None):
        from dtype_lint.observe.probe.diffusion.probe_model import probe_diffusion
        from dtype_lint.observe.probe.probe_model import probe

    if not all(weight in scans for weight in model.weights):
        reason = "the model was not run: it needs the tensors that --include or --exclude leave out"
        return Observation(skipped=[Skipped("probe", reason)])
    assert setup.probe is not None
    shared = _shared_samples(checkpoint, model, runner) if runner.main_plan or runner.judges_text else Samples()
    settings = ProbeSettings(
        request=setup.probe,
        keep_fp32=kept_in_fp32(setup, [model], under_fp16=under_fp16),
        headroom=setup.rules.check("low-headroom").threshold("headroom"),
        # A denoiser keeps no cache.
        serving=replace(serving, cached=()) if diffusers_class(model.component) else serving,
        fit_limits=fit_limits(setup.rules),
        has_fp16_target=under_fp16,
        eager_attention=setup.deployment.eager_attention,
        fp16_norms=setup.deployment.fp16_norms,
        shared_samples=shared.built_in,
        compares=runner.main_plan is not None,
        judges_text=runner.judges_text,
    )
    with setup.progress(f"Probing {checkpoint.source}", sum(map(weight_bytes, model.weights))) as advance:
        if diffusers_class(model.component):
            return probe_diffusion(pipelines, model, settings, advance)
        observation = probe(checkpoint.store, model, settings, advance)
    observation.predictions = runner.spelled(observation.predictions)
    observation.why_no_predictions = observation.why_no_predictions or shared.text_test_gap
    return observation


def _shared_samples(checkpoint: Checkpoint, model: Model, runner: ModelRunner) -> Samples:
    """The run's inputs, which the probe takes too.

    Without a tokenizer.json they are random ids, so texts are added that transformers tokenizes from the older files.
    """
    from dtype_lint.observe.probe.inputs.processors import open_processors

    samples, vocabulary = runner.samples(), model.vocabulary
    if vocabulary.definition or not (vocabulary.has_files and runner.judges_text):
        return samples
    with open_processors(checkpoint.store, model.component.folder) as processors:
        texts = runner.make_samples({}, processors.older_files)
    return replace(texts, built_in=[*samples.built_in, *(sample for sample in texts.built_in if sample.scored)])
