"""Running the whole-model checks on names and shapes alone, so that full-size models need no data."""

import math
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from dtype_lint.checkpoint.header import Tensor
from dtype_lint.checkpoint.source import open_checkpoint
from dtype_lint.collect.survey import Seen, Survey
from dtype_lint.judge.judgement import early_findings
from dtype_lint.numerics.targets import parse_target
from dtype_lint.settings.options import Setup
from dtype_lint.weights.resolve import resolve
from tests.support.checkpoints import QUANTIZED


def opened(source):
    with ThreadPoolExecutor(2) as executor:
        return open_checkpoint(str(source), None, executor)


def of_shapes(shapes, config):
    """A checkpoint of float tensors that have no data. Its store holds no tokenizer."""
    tensors = {
        name: Tensor(name, "F32", tuple(shape), "model.safetensors", 0, 4 * math.prod(shape))
        for name, shape in shapes.items()
    }
    checkpoint = opened(QUANTIZED / "llama-bf16")
    return replace(checkpoint, components=[replace(checkpoint.components[0], config=config, tensors=tensors)])


def without(checkpoint, prefix):
    """A copy that lacks the tensors whose names start with the prefix."""
    [component] = checkpoint.components
    kept = {name: tensor for name, tensor in component.tensors.items() if not name.startswith(prefix)}
    assert len(kept) < len(component.tensors), prefix
    return replace(checkpoint, components=[replace(component, tensors=kept)])


def header_findings(checkpoint):
    """The errors and warnings that need no pattern and no data."""
    survey = Survey(
        setup=Setup({}),
        checkpoint=checkpoint,
        models=[resolve(component, checkpoint.store) for component in checkpoint.components],
        targets=[parse_target("bf16")],
        target_reasons={},
        instances=[],
        tied_heads={},
        scans={},
        bounds=[],
        seen=Seen(),
        reference=None,
    )
    return early_findings(survey)
