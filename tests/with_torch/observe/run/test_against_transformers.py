"""Each pattern's run against transformers in float32, on tiny seeded models."""

import numpy as np
import pytest
import torch

from dtype_lint.flow.ops import module_outputs
from dtype_lint.flow.ops.compress import Compress
from dtype_lint.rulebook.load import Rulebook
from tests.support import tiny_models, tiny_towers
from tests.support.pattern_run import compared_rows, is_close, lively, pattern_run, reference_run
from tests.support.reference_run import Reference

IDS = np.random.default_rng(0).integers(20, 260, 40).tolist()
TEXT_MODELS = [name for name in tiny_models.MODELS | tiny_models.WRAPPED_MODELS if name != "vit"]


def values_of(step):
    """A classifier's head gets one row in transformers. The run gives it a row for each token."""
    is_pooled = any(np.ptp(compared_rows(given), axis=0).max() == 0 for given in step.inputs[:1])
    rows = compared_rows(step.output)
    source = step.node.inputs[0] if step.node.inputs else None
    if source and isinstance(source.op, Compress):
        return rows[:: source.op.size]  # transformers has a row for each group, and the run repeats it for each token.
    return rows[:1] if is_pooled or getattr(step.node.op, "first_token", False) else rows


@pytest.mark.parametrize("name", TEXT_MODELS)
def test_each_site_and_the_output_match(name, tmp_path, monkeypatch):
    folder = tiny_models.save(name, lively(tiny_models.build(name)), tmp_path)
    facts, computed = pattern_run(folder, IDS, monkeypatch)
    [(instance, run)] = [(each, run) for each, run in facts.runs.items() if not each.pattern.part]
    computed = [step for step in computed if step.output.tokens.samples[0].label == "another"]
    assert run.skipped == []
    assert (instance.trust.doubt, instance.misfits) == (None, [])
    assert {step.node for step in computed} >= {node for node in instance.nodes if node.is_site}
    calls, peaks, output = reference_run(Reference(folder), IDS)

    def is_output_of_its_module(step):
        return any(is_close(values_of(step), theirs) for _, theirs in calls.get(step.node.module, ()))

    matched = {step.node for step in computed if is_output_of_its_module(step)}
    must_match = {node for node in module_outputs(instance) if node.module in calls}
    assert {step.node.label for step in computed if step.node in must_match - matched} == set()
    # No linear layer or norm that transformers ran may be missing from the run. A lookup table takes integers.
    computing = {module for module, [(given, _), *_] in calls.items() if given.is_floating_point()}
    assert computing - {node.module for node in matched} == set()
    for step in computed:
        if step.node.is_site and step.node not in matched:
            # Sums, products, rotations and experts are no module's output, so their peak is sought among the ops.
            assert np.isclose(np.abs(values_of(step)).max(), peaks, rtol=2e-5, atol=0).any(), step.node.label
    # A model that answers questions returns its start logits first, and they are one column of its head's output.
    columns = slice(1) if output.shape == (len(IDS),) else slice(None)
    assert any(is_close(values_of(step)[:, columns], torch.tensor(output)) for step in computed[-12:])


def test_every_model_type_of_a_pattern_that_runs_has_a_tiny_model():
    def types_in(config):
        nested = (value for value in config.values() if isinstance(value, dict))
        return {config.get("model_type")}.union(*map(types_in, nested))

    tested = set().union(
        *(types_in(tiny_models.config_of(name).to_dict()) for name in [*TEXT_MODELS, "vit", "whisper"])
    )
    tested |= {tiny_towers.config_of(name).model_type for name in tiny_towers.MODELS}
    listed = {name for pattern in Rulebook().patterns if pattern.exact for name in pattern.model_types}
    assert listed - tested == {*tiny_models.ALIASES, "AutoencoderKL"}  # That class of diffusers has tests of its own.
