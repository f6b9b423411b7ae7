"""What every layout and tool must provide, and what a new one gets without asking."""

import importlib
import inspect
import pkgutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest

import dtype_lint
from dtype_lint.checkpoint.checkpoint import QUANTIZATION_FILES
from dtype_lint.checkpoint.source import open_checkpoint
from dtype_lint.weights import layouts, tools
from dtype_lint.weights.layouts.grid import GridWeight, fit_grid, matrix_shape
from dtype_lint.weights.layouts.quantized import QuantizedWeight
from dtype_lint.weights.quant_config import QuantConfig
from dtype_lint.weights.resolve import resolve
from dtype_lint.weights.scheme import PER_ROW, PER_TENSOR, UNROUNDED, Format, Rounding
from dtype_lint.weights.tools.tool import Tool
from tests.support.checkpoints import QUANTIZED, config_of, load, noise, save
from tests.support.running import is_read_whole_and_quiet, only, serious

LLAMA = QUANTIZED / "llama-bf16"
NAMES = sorted(path.name.removesuffix(".expected.npz") for path in QUANTIZED.glob("*.expected.npz"))
UP = "model.layers.0.mlp.up_proj"


def public_subclasses(package, base):
    modules = [
        importlib.import_module(f"{package.__name__}.{info.name}") for info in pkgutil.iter_modules(package.__path__)
    ]
    return [
        value
        for module in modules
        for name, value in inspect.getmembers(module, inspect.isclass)
        if issubclass(value, base) and value is not base and value.__module__ == module.__name__ and name[0] != "_"
    ]


LAYOUTS = [layout for layout in public_subclasses(layouts, QuantizedWeight) if layout is not GridWeight]


def model_of(folder):
    with ThreadPoolExecutor(1) as executor:
        checkpoint = open_checkpoint(str(folder), None, executor)
    return resolve(checkpoint.components[0], checkpoint.store)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_is_complete_and_some_tool_writes_it(layout):
    assert not layout.__abstractmethods__
    assert layout.code_roles
    assert layout.other_roles
    assert "__dataclass_fields__" in vars(layout)
    assert any(issubclass(layout, tool.layouts) for tool in tools.TOOLS)


@pytest.mark.parametrize("kind", public_subclasses(tools, Tool))
def test_a_tool_is_complete_and_registered(kind):
    tool = only([tool for tool in tools.TOOLS if type(tool) is kind])
    assert tool.method == tool.method.lower().replace("_", "-")
    assert [other.method for other in tools.TOOLS].count(tool.method) == 1
    assert kind.read is not Tool.read
    assert set(tool.side_files) <= set(QUANTIZATION_FILES)


@pytest.mark.parametrize("name", NAMES)
def test_real_weights_are_in_a_layout_of_their_tool_and_know_their_precision(name):
    model = model_of(QUANTIZED / name)
    quantized = [weight for weight in model.weights if weight.scheme]
    assert quantized
    for weight in quantized:
        assert isinstance(weight, model.quantization.packing.layouts)
        assert weight.precision is not None
        assert weight.is_rescalable


@pytest.mark.parametrize(
    ("name", "weights", "inputs"),
    [
        ("modelopt-nvfp4", (Format.NVFP4, 4, (1, 16)), (Format.NVFP4, 4, (1, 16), True)),
        ("ct-nvfp4", (Format.NVFP4, 4, (1, 16)), (Format.NVFP4, 4, (1, 16), True)),
        ("modelopt-fp8", (Format.FP8, 8, PER_TENSOR), (Format.FP8, 8, PER_TENSOR, True)),
        ("ct-fp8-dynamic", (Format.FP8, 8, PER_ROW), (Format.FP8, 8, PER_ROW, False)),
        ("ct-w8a8", (Format.INT, 8, PER_ROW), (Format.INT, 8, PER_ROW, False)),
    ],
)
def test_a_weight_knows_how_it_and_its_inputs_are_rounded(name, weights, inputs):
    scheme = model_of(QUANTIZED / name).by_module[UP].scheme
    assert (scheme.weights.format, scheme.weights.bits, scheme.weights.block) == weights
    assert (scheme.inputs.format, scheme.inputs.bits, scheme.inputs.block, scheme.inputs.static) == inputs


@pytest.mark.parametrize(("name", "inputs"), [("ct-w4a16", UNROUNDED), ("awq", UNROUNDED), ("bnb-nf4", None)])
def test_inputs_that_are_not_rounded_differ_from_those_that_the_config_says_nothing_of(name, inputs):
    assert model_of(QUANTIZED / name).by_module[UP].scheme.inputs == inputs


def test_a_rounding_of_unknown_width_has_no_precision():
    assert Rounding(Format.INT).precision is None


@dataclass(eq=False, slots=True, kw_only=True)
class RowWeight(GridWeight):
    code_roles = ("row_codes",)
    other_roles = ("row_steps",)

    @classmethod
    def claims(cls, module):
        return "row_codes" in module.roles

    @classmethod
    def of(cls, module):
        module.recognize("int8", Format.INT, 8)
        scale = module.add_scale(module.require("row_steps"), "weight", 127.0, integer=True)
        shape = matrix_shape(module.codes)
        grid = fit_grid(scale.tensor, shape, PER_ROW)
        return cls(**module.weight_fields(PER_ROW), shape=shape, grid=grid, block_scale=scale)


class RowTool(Tool):
    method = "rows"
    layouts = (RowWeight,)

    def read(self, section, component, patterns):
        return QuantConfig(self)


@pytest.fixture
def export(monkeypatch, tmp_path):
    """Saves tensors in a layout that says as little about itself as it can."""
    monkeypatch.setattr(tools, "TOOLS", (*tools.TOOLS, RowTool()))

    def export(tensors):
        for name in [name for name in tensors if name.endswith("_proj.weight")]:
            values = tensors.pop(name).astype(np.float32)
            steps = np.abs(values).max(axis=1, keepdims=True) / 127
            tensors[name.replace(".weight", ".row_codes")] = np.rint(values / steps).astype(np.int8)
            tensors[name.replace(".weight", ".row_steps")] = steps
        return save(tmp_path / "rows", tensors, config_of(LLAMA) | {"quantization_config": {"quant_method": "rows"}})

    return export


def test_a_new_layout_is_read_run_and_compared(export):
    report = dtype_lint.check(export(load(LLAMA)), "fp16", reference=LLAMA)
    assert (is_read_whole_and_quiet(report), report.quantized_as) == (True, ["int8"])
    assert report.run is not None


def test_a_new_layout_has_its_scales_audited(export):
    folder = export(load(LLAMA))
    tensors = load(folder)
    del tensors[f"{UP}.row_steps"]
    assert only(serious(dtype_lint.check(save(folder, tensors), "bf16"))).rule == "scale-missing"


def test_a_new_layout_of_eight_bits_is_not_allowed_the_error_of_four(export):
    tensors = load(LLAMA)
    values = tensors[f"{UP}.weight"].astype(np.float32)
    tensors[f"{UP}.weight"] = values + noise(*values.shape, scale=0.2 * values.std(), dtype=np.float32)
    report = dtype_lint.check(export(tensors), "bf16", reference=LLAMA)
    assert [finding.module for finding in report.findings if finding.rule == "weight-differs"] == [UP]


@pytest.mark.parametrize("is_rescalable", [False, True])
def test_a_new_layout_is_rescaled_only_if_it_says_that_it_can_be(is_rescalable, export, monkeypatch, tmp_path):
    if is_rescalable:
        monkeypatch.setattr(RowWeight, "is_rescalable", True)
    tensors, gain = load(LLAMA), "model.layers.0.post_attention_layernorm.weight"
    tensors[gain] = tensors[gain].astype(np.float32) * 2048
    result = dtype_lint.fix(export(tensors), tmp_path / "out", "fp16")
    assert (result.outcome == "written") == is_rescalable
    assert ("cannot be done in its layout" in str(result.before.findings)) != is_rescalable
