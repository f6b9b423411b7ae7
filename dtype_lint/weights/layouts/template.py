"""Making a weight by copying one that is stored in the same way, which is much quicker for thousands of experts."""

from collections.abc import Hashable
from dataclasses import fields

from msgspec.structs import replace

from dtype_lint.checkpoint.header import Tensor
from dtype_lint.weights.layouts.stored_module import StoredModule
from dtype_lint.weights.weight import Scale, Weight

_NEVER_COPIED = ("name", "module", "tensor", "parts", "scales")


def form_of(module: StoredModule) -> Hashable:
    """All that a layout may look at, unless it calls `read_once`."""
    tensors = [(role, tensor.dtype, tensor.shape) for role, tensor in module.roles.items()]
    return module.name.rpartition(".")[2], module.declared, module.is_bare, *tensors


class Template:
    """A field that holds one Tensor or Scale gets the new module's. Every other field is copied as it is."""

    def __init__(self, weight: Weight) -> None:
        self._layout = type(weight)
        self._scales = [(scale, weight.parts.index(scale.tensor)) for scale in weight.scales]
        names = (field.name for field in fields(weight) if field.init and field.name not in _NEVER_COPIED)
        self._values = {name: getattr(weight, name) for name in names}
        items = self._values.items()
        self._tensor_fields = {name: weight.parts.index(value) for name, value in items if type(value) is Tensor}
        self._scale_fields = {name: weight.scales.index(value) for name, value in items if type(value) is Scale}

    def weight_of(self, module: StoredModule) -> Weight:
        parts, values = tuple(module.roles.values()), self._values.copy()
        scales = tuple([replace(scale, tensor=parts[index]) for scale, index in self._scales])
        for name, index in self._tensor_fields.items():
            values[name] = parts[index]
        for name, index in self._scale_fields.items():
            values[name] = scales[index]
        return self._layout(
            name=module.weight_name, module=module.name, tensor=module.codes, parts=parts, scales=scales, **values
        )
