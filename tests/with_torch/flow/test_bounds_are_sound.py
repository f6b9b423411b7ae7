"""The static bounds against transformers' own forward pass."""

import re
import sys
from functools import partial
from itertools import cycle

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from dtype_lint.collect.reading import survey
from dtype_lint.flow import ops
from dtype_lint.flow.ops.recurrent import DeltaRule, SelectiveScan
from dtype_lint.numerics.targets import FP16
from dtype_lint.reference import open_reference
from dtype_lint.settings.options import Setup
from tests.support import tiny_models
from tests.support.reference_run import Reference, first_tensor

# Attention and the MLP of these share one sum, and their MLP has no gate, so a layer has one such value and not three.
PARALLEL_LAYERS = {"phi": 2, "falcon": 2, "falcon-grouped": 3}
# Their norms follow their branches, so only the head reads a norm's output.
NORMS_AFTER_BRANCHES = ("olmo2", "olmo3", "exaone4")


class MatrixInputs(TorchFunctionMode):
    """Stacked experts are no modules, so their inputs are seen where torch multiplies them."""

    def __init__(self, see_by_matrix):
        super().__init__()
        self._see = {matrix.untyped_storage().data_ptr(): see for matrix, see in see_by_matrix.items()}

    def __torch_function__(self, function, types, arguments=(), options=None):
        is_product = function.__name__ in ("linear", "matmul", "bmm")
        if is_product and (see := self._see.get(arguments[1].untyped_storage().data_ptr())):
            see(arguments[0])
        return function(*arguments, **options or {})


def with_outliers(model):
    generator = torch.Generator().manual_seed(1)
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            spikes = torch.where(torch.rand(tensor.shape, generator=generator) < 0.03, 15.0, 1.0)
            spread = 0.1 if tensor.dim() > 1 else 0.7
            tensor.copy_(torch.randn(tensor.shape, generator=generator) * spread * spikes + ("scalar" in name))
    return model


def bounds_of(folder):
    facts = survey(str(folder), [FP16], Setup({}), open_reference)
    [evaluation] = facts.bounds
    assert evaluation.instance.trust.doubt is None
    return [(node, value) for node, value in evaluation.values() if node.is_site]


@pytest.fixture(scope="module", params=tiny_models.MODELS)
def family(request, tmp_path_factory):
    model = with_outliers(tiny_models.build(request.param))
    folder = tiny_models.save(request.param, model, tmp_path_factory.mktemp("model"))
    return request.param, Reference(folder), bounds_of(folder)


def modules_named(reference, name):
    return [module for path, module in reference.model.named_modules() if reference.names[path] == name]


def test_no_measured_value_exceeds_its_bound(family):
    _, reference, sites = family
    finite = [(node, value) for node, value in sites if value.peak is not None and np.isfinite(value.peak).all()]
    # The state of a delta rule or a scan grows with the input's length, so nothing bounds it.
    assert len(finite) == sum(not isinstance(node.op, DeltaRule | SelectiveScan) for node, _ in sites)
    named = {node.module: value.peak for node, value in finite if node.op.has_weight}
    # Gemma's embedding module scales its own output, and a layer's last site is its output.
    for node, value in finite:
        if isinstance(node.op, ops.ScaleBy) and isinstance(node.inputs[0].op, ops.Embedding):
            named[node.inputs[0].module] = value.peak
    # A gated norm's output is the product.
    named |= {
        node.module: value.peak
        for node, value in finite
        if isinstance(node.op, ops.ElementwiseProduct) and node.module in named
    }
    layers = {node.layer: value.peak for node, value in finite if node.layer}
    measured = {}

    def watch(name):
        def hook(module, _, output):
            values = first_tensor(output).abs()
            values = values.movedim(1, -1) if isinstance(module, torch.nn.Conv2d) else values
            measured.setdefault(name, []).append(values)

        return hook

    for path, module in reference.model.named_modules():
        stored = reference.names[path]
        is_leaf = not any(module.children()) and any(True for _ in module.parameters())
        if (stored in named and is_leaf) or (
            stored in layers and re.search(r"\.\d+$", path) and path.count(".layer.") < 2
        ):
            module.register_forward_hook(watch(stored))
    reference.outputs()

    assert len(measured) >= 14
    for module, outputs in measured.items():
        bound = (layers | named)[module]
        for values in outputs:
            assert np.all(values.reshape(-1, bound.size).amax(0).numpy() <= bound * (1 + 1e-5)), module


def test_gated_products_and_sums_within_a_layer_stay_within_their_bound(family):
    """They are no module's output, so they are measured where the next module takes them."""
    name, reference, sites = family
    bounds = {node: value.peak for node, value in sites if isinstance(node.op, ops.Add | ops.ElementwiseProduct)}
    takers = [node for node, _ in sites if node.weights and node.inputs and node.inputs[0] in bounds]
    taken = {node.module: bounds[node.inputs[0]] for node in takers}
    measured = {}

    def see(taker, values):
        measured[taker] = np.maximum(values.detach().abs().flatten(0, -2).amax(0).numpy(), measured.get(taker, 0))

    for path, module in reference.model.named_modules():
        taker = reference.names[path]
        if taker in taken and not any(module.children()) and hasattr(module, "weight"):
            module.register_forward_pre_hook(lambda _, inputs, taker=taker: see(taker, inputs[0]))
    routed = [node.module for node in takers if len(node.weights) > 1 or node.weights[0].experts]
    stacked = [matrix for path, matrix in reference.model.named_parameters() if path.endswith(".experts.down_proj")]
    with MatrixInputs({matrix: partial(see, taker) for taker, matrix in zip(routed, stacked, strict=False)}):
        reference.outputs()
    seen = {node.inputs[0] for node in takers if node.module in measured}
    assert seen >= {node.inputs[0] for node in takers if isinstance(node.op, ops.Affine | ops.Norm)}
    assert len(measured) >= PARALLEL_LAYERS.get(name, 4)
    for taker, peaks in measured.items():
        assert np.all(peaks <= taken[taker] * (1 + 1e-5)), taker


def test_rotated_queries_and_keys_stay_within_their_bound(family, monkeypatch):
    _, reference, sites = family
    bounds = [value.peak for node, value in sites if isinstance(node.op, ops.Rope)]
    code = sys.modules[type(reference.model).__module__]
    seen, names = [], [name for name in vars(code) if re.fullmatch("apply_rotary(_pos)?_emb(_interleave)?", name)]

    def spy(rotate, *arguments, **options):
        rotated = rotate(*arguments, **options)
        seen.extend(float(tensor.abs().max()) for tensor in (rotated if isinstance(rotated, tuple) else [rotated]))
        return rotated

    for name in names:
        monkeypatch.setattr(code, name, partial(spy, getattr(code, name)))
    reference.outputs()
    assert bool(bounds) == bool(seen)
    assert len(seen) >= len(bounds)
    assert all(value <= bound.max() for value, bound in zip(seen, cycle(bounds)))


def test_tight_bounds_are_nearly_attained(family):
    """Gradient ascent through transformers' own norm and linear modules finds the input."""
    name, reference, sites = family
    pairs = [
        (node, value)
        for node, value in sites
        if isinstance(node.op, ops.Affine) and value.attained is not None and len(node.weights) == 1
        if isinstance(node.inputs[0].op, ops.Norm) and node.weights[0].module == node.module
        if node.inputs[0].op.has_weight
        if any(not any(module.children()) for module in modules_named(reference, node.module))
    ]
    tried = 0
    for node, value in pairs[:4]:
        norm = modules_named(reference, node.inputs[0].module)[-1]
        linear = next(module for module in modules_named(reference, node.module) if not any(module.children()))
        if type(linear).__name__ == "MiniMaxM2TopKRouter":
            linear = partial(linear, e_score_correction_bias=0.0)
        if type(linear).__name__ == "Llama4Router":
            linear = partial(torch.nn.Linear.forward, linear)
        channel = int(value.attained.argmax())
        direction = torch.randn(2, norm.weight.numel(), generator=torch.Generator().manual_seed(0))
        for _ in range(30):
            direction = (100 * direction / direction.norm(dim=-1, keepdim=True)).detach().requires_grad_()
            outputs = first_tensor(linear(norm(direction)))[:, channel]
            [slope] = torch.autograd.grad(outputs[0] - outputs[1], direction)
            direction = direction + slope * 1e4 / value.attained[channel]
        assert float(outputs.detach().abs().max()) == pytest.approx(value.attained[channel], rel=0.01), node.module
        tried += 1
    assert tried >= (1 if name in NORMS_AFTER_BRANCHES else 2)
