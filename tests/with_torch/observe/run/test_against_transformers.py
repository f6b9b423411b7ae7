"""Each pattern's run against transformers in float32, on tiny seeded models."""

import numpy as np
import pytest
import torch

from dtype_lint.flow import ops
from dtype_lint.rulebook.load import Rulebook
from tests.support import tiny_models
from tests.support.pattern_run import compared_rows, pattern_run, reference_run
from tests.support.reference_run import Reference

TOLERANCE = 1e-3
IDS = np.random.default_rng(0).integers(20, 260, 40).tolist()
TEXT_MODELS = [name for name in tiny_models.MODELS | tiny_models.WRAPPED_MODELS if name != "vit"]


def lively(model):
    """Fresh weights leave attention flat and gains at 1, and would hide a wrong rotation or a wrong offset."""
    generator = torch.Generator().manual_seed(1)
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            noise = torch.randn(tensor.shape, generator=generator)
            is_matrix = tensor.dim() > 1 and not name.endswith("bias")
            tensor.copy_(noise * 0.2 if is_matrix else tensor + noise * 0.3)
    return model


def is_close(ours, theirs):
    return (
        theirs is not None
        and theirs.numel() == ours.size
        and np.abs(ours - theirs.numpy().reshape(ours.shape)).max() <= TOLERANCE * np.abs(ours).max()
    )


@pytest.mark.parametrize("name", TEXT_MODELS)
def test_each_site_and_the_output_match(name, tmp_path, monkeypatch):
    folder = tiny_models.save(name, lively(tiny_models.build(name)), tmp_path)
    facts, computed = pattern_run(folder, IDS, monkeypatch)
    [(instance, run)] = facts.runs.items()
    assert run.skipped == []
    assert (instance.trust.doubt, instance.misfits) == (None, [])
    assert {step.node for step in computed} >= {node for node in instance.nodes if node.is_site}
    calls, peaks, output = reference_run(Reference(folder), IDS)

    by_module = 0
    for step in (step for step in computed if step.node.is_site):
        node, ours = step.node, compared_rows(step.output)
        if getattr(node.op, "first_token", False) or any(
            np.ptp(compared_rows(each), axis=0).max() == 0 for each in step.inputs[:1]
        ):
            ours = ours[:1]
        has_module = isinstance(node.op, ops.Affine | ops.Norm) and node.op.has_weight and not step.output.routing
        if has_module and any(is_close(ours, theirs) for _, theirs in calls.get(node.module, ())):
            by_module += 1
        else:
            # Sums, products, rotations and experts are no module's output, so their peak is sought among the ops.
            assert np.isclose(np.abs(ours).max(), peaks, rtol=2e-5, atol=0).any(), node.label
    assert by_module >= 12
    assert (
        any(is_close(compared_rows(step.output), torch.tensor(output)) for step in computed[-12:]) or output.ndim == 1
    )


def test_every_model_type_of_a_pattern_that_runs_has_a_tiny_model():
    def types_in(config):
        nested = (value for value in config.values() if isinstance(value, dict))
        return {config.get("model_type")}.union(*map(types_in, nested))

    tested = set().union(*(types_in(tiny_models.config_of(name).to_dict()) for name in [*TEXT_MODELS, "vit"]))
    listed = {name for pattern in Rulebook().patterns if pattern.exact for name in pattern.model_types}
    assert listed - tested == set(tiny_models.ALIASES)
