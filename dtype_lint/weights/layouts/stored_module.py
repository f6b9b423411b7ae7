"""The stored tensors of one quantized module, from which a layout makes a weight."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

from msgspec import Struct, field
from msgspec.structs import replace

from dtype_lint.checkpoint.header import Tensor
from dtype_lint.numerics.formats import E4M3
from dtype_lint.storage.store import Store
from dtype_lint.weights.quant_config import Declared, QuantConfig
from dtype_lint.weights.scheme import MX_FORMATS, UNKNOWN_SCHEME, Block, Format, Rounding, Scheme
from dtype_lint.weights.weight import LayoutFault, Scale, ScaleRole, Undecodable, shape_fault

# Tools give these scales many names, and the FP8 and FP4 layouts accept any of them.
WEIGHT_SCALES = ("weight_scale", "weight_scale_inv", "scale_weight", "scale_inv", "scale", "scales")
INPUT_SCALES = ("input_scale", "input_global_scale", "input_scale_2", "scale_input", "activation_scale")

_Parsed = TypeVar("_Parsed")


class EarlyReads(Struct):
    """What layouts have read from a component's files before the scan, by the kind and size of the module."""

    store: Store
    parsed: dict[tuple[str, int], Any] = field(default_factory=dict)


class StoredModule(Struct):
    """A layout fills in `scheme`, `scales` and `faults` as it goes, so that they are reported even if it gives up."""

    name: str
    # A tensor's role is its name without the module's.
    roles: dict[str, Tensor]
    codes: Tensor
    config: QuantConfig
    declared: Declared
    # Stacked experts are bare parameters: `experts.down_proj`, with `experts.down_proj_scales`.
    is_bare: bool
    # False if only a part of the checkpoint was opened, so that a missing tensor may be in another shard.
    is_complete: bool
    early_reads: EarlyReads
    scheme: Scheme = UNKNOWN_SCHEME
    scales: list[Scale] = field(default_factory=list)
    faults: list[LayoutFault] = field(default_factory=list)
    was_read: bool = False

    @property
    def weight_name(self) -> str:
        return self.name if self.is_bare else f"{self.name}.weight"

    def name_of(self, role: str) -> str:
        return self.config.tool.tensor_name(self, role)

    def find(self, *roles: str) -> Tensor | None:
        return next((self.roles[role] for role in roles if role in self.roles), None)

    def require(self, *roles: str) -> Tensor:
        """Like `find`. If there is no such tensor, the first role is reported as missing."""
        tensor = self.find(*roles)
        if tensor is None:
            fault = LayoutFault("missing-weight-scale", self.name_of(roles[0]))
            raise Undecodable(f"it has no {roles[0]}", fault if self.is_complete else None)
        return tensor

    def read_once(self, tensor: Tensor, parse: Callable[[bytes], _Parsed]) -> _Parsed:
        """For what the headers do not tell. To save reads, all modules of one kind and size share the result."""
        self.was_read = True
        key, parsed = (re.sub(r"\.\d+\.", "..", self.codes.name), self.codes.nbytes), self.early_reads.parsed
        if key not in parsed:
            parsed[key] = parse(self.early_reads.store.read_bytes(*tensor.span))
        result: _Parsed = parsed[key]
        return result

    def recognize(self, name: str, format: Format, bits: int | None) -> None:
        """Say how the weights are rounded. `name` is what reports call the scheme."""
        rounding = Rounding(format, bits, symmetric=self.declared.weights.symmetric)
        self.scheme = Scheme(name, rounding, self.declared.inputs)

    def expect_declared(self, *formats: Format) -> None:
        declared = self.declared.weights.format
        if declared not in (None, *formats):
            raise shape_fault(self.codes, f"the config says that this module is {declared}")

    def add_scale(self, tensor: Tensor, role: ScaleRole, code_max: float, dtype: str = "", **flags: Any) -> Scale:
        self.scales.append(Scale(tensor, role, code_max, dtype or tensor.dtype, **flags))
        return self.scales[-1]

    def add_input_scale(self, code_max: float, expected: str = "input_scale", **flags: Any) -> None:
        """`code_max` and `flags` are for inputs in the format of the weights. The config may give them another."""
        tensor, inputs = self.find(expected, *INPUT_SCALES), self.declared.inputs
        if inputs and inputs.format is Format.FP8 and self.scheme.weights.format not in (Format.FP8, Format.FP8_E5M2):
            code_max, flags = E4M3.max, flags | {"integer": False}
        if tensor is None:
            if inputs is not None and inputs.static and inputs.format not in MX_FORMATS and self.is_complete:
                self.faults.append(LayoutFault("missing-input-scale", self.name_of(expected)))
            return
        self.add_scale(tensor, "input", code_max, used=inputs is None or inputs.static, **flags)
        if tensor.size != 1 and len(self.codes.shape) == 2:
            fault = shape_fault(tensor, "an input scale is one number").fault
            self.faults += [fault] if fault else []

    def weight_fields(self, block: Block | None) -> dict[str, Any]:
        """The arguments that every Weight takes, except its shape. `block` is the weights that share a scale."""
        return {
            "name": self.weight_name,
            "module": self.name,
            "tensor": self.codes,
            "parts": tuple(self.roles.values()),
            "scheme": replace(self.scheme, weights=replace(self.scheme.weights, block=block)),
            "scales": tuple(self.scales),
            "faults": tuple(self.faults),
        }
