"""From a component's tensors to its logical weights. Every tensor ends up in exactly one."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from dtype_lint.checkpoint.header import Tensor
from dtype_lint.checkpoint.model import Component
from dtype_lint.checkpoint.vocabulary import Vocabulary, read_vocabulary
from dtype_lint.knowledge.names import names
from dtype_lint.numerics.dtypes import DTYPES
from dtype_lint.numerics.formats import E4M3
from dtype_lint.storage.store import Store
from dtype_lint.weights import bitsandbytes
from dtype_lint.weights.awq_gptq import awq_gptq_weight
from dtype_lint.weights.comfy_nvfp4 import comfy_nvfp4_weight
from dtype_lint.weights.config_names import is_in_draft_stack
from dtype_lint.weights.fp4 import fp4_weight
from dtype_lint.weights.fp8 import fp8_weight
from dtype_lint.weights.group import INPUT_SCALES, WEIGHT_SCALES, Group
from dtype_lint.weights.integer import integer_weight
from dtype_lint.weights.mlx import mlx_weight
from dtype_lint.weights.plain import plain_weight
from dtype_lint.weights.quant_config import QuantConfig
from dtype_lint.weights.quant_methods import read_quant_config
from dtype_lint.weights.template import Template, form_of
from dtype_lint.weights.weight import Scale, Undecodable, Weight

_CODE_ROLES = ("weight_packed", "qweight", "blocks", "weight")
# `scale` alone is also an ordinary parameter's name, so it takes one of these to show quantization.
_QUANTIZATION_SCALES = frozenset(
    {*WEIGHT_SCALES, *INPUT_SCALES, "weight_scale_2", "weight_global_scale"} - {"scale", "scales", "scale_inv"}
)
_KNOWN_ROLES = _QUANTIZATION_SCALES | {
    *_CODE_ROLES,
    *WEIGHT_SCALES,
    *("weight_shape", "weight_zero_point", "weight_g_idx", "input_zero_point", "qzeros", "g_idx"),
    *("SCB", "weight_format", "comfy_quant", *bitsandbytes.STATE_ROLES),
    *(f"weight.{name}" for name in ("absmax", "quant_map", "nested_absmax", "nested_quant_map")),
}
KV_SCALES = ("k_scale", "v_scale", "kv_scale", "q_scale", "prob_scale")
_INDEPENDENT_ROLES = frozenset({"bias", "output_scale", "k_bias", "v_bias", *KV_SCALES})
_SCHEME_FORMATS = (None, "nvfp4", "mxfp4", "mxfp8", "fp8", "int")
_STACKED = re.compile(r"(.*experts\.(?:gate_up_proj|gate_proj|up_proj|down_proj))(?:_(\w+))?", re.DOTALL)
_BITSANDBYTES = re.compile(r"(.*)\.(weight\.(?:(?:nested_)?(?:absmax|quant_map)|quant_state\.\w+))", re.DOTALL)
# An unnamed integer tensor this large is more likely packed weights than an index or a mask.
_PACKED_SIZE = 4096


@dataclass(eq=False)
class Model:
    """A component with its weights resolved."""

    component: Component
    quantization: QuantConfig
    weights: list[Weight]
    vocabulary: Vocabulary

    @cached_property
    def by_name(self) -> dict[str, Weight]:
        return {weight.name: weight for weight in self.weights}

    @cached_property
    def by_module(self) -> dict[str, Weight]:
        """Each module's own weight, and not its bias or its statistics."""
        return {
            weight.module: weight
            for weight in self.weights
            if weight.name in (weight.module, f"{weight.module}.weight")
        }

    @cached_property
    def running_variances(self) -> list[Weight]:
        return [weight for weight in self.weights if weight.name.endswith("running_var")]

    @property
    def is_mlx(self) -> bool:
        return self.quantization.method == "mlx" or self.component.metadata.get("format") == "mlx"

    def fused_with(self, weight: Weight) -> list[Weight]:
        """The other projections that read the same input, and that engines load as one matrix with this one."""
        if self.quantization.method == "mlx":
            return []
        place = weight.place
        leaves = (leaf for group in names().fused_groups if place.leaf in group for leaf in group if leaf != place.leaf)
        return list(filter(None, (self.sibling(weight, leaf) for leaf in leaves)))

    def sibling(self, weight: Weight, leaf: str) -> Weight | None:
        return self.by_module.get(weight.module.removesuffix(weight.place.leaf) + leaf)

    def local(self, name: str) -> str:
        """A name as the component's own config spells it."""
        return name.removeprefix(self.component.prefix)

    def is_draft(self, weight: Weight) -> bool:
        """A draft layer is loaded only for speculative decoding. It has its own stack, or follows the last layer."""
        place, count = weight.place, self._most_layers
        follows_last = count is not None and place.stack.endswith("layers") and (place.layer or 0) >= count
        return follows_last or is_in_draft_stack(self.local(weight.module))

    @cached_property
    def _most_layers(self) -> int | None:
        counts = (config.get("num_hidden_layers") for config in self.component.sub_configs())
        return max((count for count in counts if isinstance(count, int)), default=None)


def resolve(component: Component, store: Store) -> Model:
    config = read_quant_config(component)
    modules: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in component.tensors.items():
        module, role = _module_and_role(name)
        # Two spellings can claim one role, and neither tensor may be dropped.
        modules[module if role not in modules[module] else f"{name}\0"][role] = tensor
    resolver = _Resolver(component, config, bitsandbytes.ShapeFinder(store))
    weights = [weight for item in modules.items() for weight in resolver.weights(*item)]
    return Model(component, config, weights, read_vocabulary(store, component))


def _module_and_role(name: str) -> tuple[str, str]:
    module, _, role = name.rpartition(".")
    if module.endswith("experts") and (match := _STACKED.fullmatch(name)):
        return match[1], match[2] or "weight"
    if module.endswith((".weight", ".quant_state")) and (match := _BITSANDBYTES.fullmatch(name)):
        return match[1], match[2]
    return module, role


def _is_wide_float(tensor: Tensor) -> bool:
    return DTYPES[tensor.dtype].is_float and DTYPES[tensor.dtype].bits > 8


def _is_narrow_matrix(tensor: Tensor) -> bool:
    return DTYPES[tensor.dtype].is_float and DTYPES[tensor.dtype].bits <= 8 and len(tensor.shape) > 1


def _looks_packed(role: str, tensor: Tensor) -> bool:
    if DTYPES[tensor.dtype].is_float or tensor.dtype == "BOOL":
        return False
    if names().is_buffer(tensor.name, len(tensor.shape)):
        return False
    if role in _CODE_ROLES[:-1] or (role == "weight" and len(tensor.shape) > 1):
        return True
    return DTYPES[tensor.dtype].bits < 64 and tensor.size >= _PACKED_SIZE


def _skipped(module: str, tensors: list[Tensor], reason: str) -> Weight:
    main = max(tensors, key=lambda tensor: tensor.nbytes)
    name = module or main.name
    parts, floats = tuple(tensors), tuple(_unknown_floats(tensors))
    return Weight(
        name=main.name, module=name, tensor=main, parts=parts, scheme="unknown", scales=floats, skip_reason=reason
    )


def _unknown_floats(tensors: Iterable[Tensor]) -> list[Scale]:
    """Whatever these tensors mean, the scan can still search them for NaN and Inf."""
    floats = (tensor for tensor in tensors if DTYPES[tensor.dtype].is_float and tensor.size)
    return [Scale(tensor, "unknown", 1.0, tensor.dtype) for tensor in floats]


@dataclass
class _Resolver:
    component: Component
    config: QuantConfig
    shapes: bitsandbytes.ShapeFinder
    templates: dict[Hashable, Template] = field(default_factory=dict)

    def weights(self, module: str, roles: dict[str, Tensor]) -> Iterator[Weight]:
        for role in [role for role in roles if role in _INDEPENDENT_ROLES]:
            yield self._independent(module, role, roles.pop(role))
        codes = next((roles[role] for role in _CODE_ROLES if role in roles), None)
        if codes is not None and self._is_quantized(module, codes, roles):
            yield self._quantized(module, roles, codes)
        elif any(_looks_packed(role, tensor) for role, tensor in roles.items()) and module:
            reason = self.config.unsupported or "integer tensors in a layout that is not known"
            yield _skipped(module, list(roles.values()), reason)
        elif any("scale" in role for role in roles) and any(map(_is_narrow_matrix, roles.values())):
            yield _skipped(module, list(roles.values()), "FP8 tensors with scales in a layout that is not known")
        else:
            stray = [roles.pop(role) for role in list(roles) if role in _QUANTIZATION_SCALES and self.config.method]
            if stray:
                yield _skipped(module, stray, "these scales have no quantized weight beside them")
            for role, tensor in roles.items():
                packed = _looks_packed(role, tensor)
                yield (
                    _skipped("", [tensor], "integers in a layout that is not known") if packed else plain_weight(tensor)
                )

    def _independent(self, module: str, role: str, tensor: Tensor) -> Weight:
        # Some models have a learnt vector of this name.
        is_scale = self.config.quantized_cache or tensor.size == 1 or tensor.shape[1:] == (1, 1)
        if role not in KV_SCALES or not is_scale:
            return plain_weight(tensor)
        used = self.config.quantized_cache or self.config.method is None
        scale = Scale(tensor, "kv", E4M3.max, tensor.dtype, used=used)
        return Weight(name=tensor.name, module=module or tensor.name, tensor=tensor, parts=(tensor,), scales=(scale,))

    def _is_quantized(self, module: str, codes: Tensor, roles: dict[str, Tensor]) -> bool:
        if not roles.keys().isdisjoint(("weight.absmax", *bitsandbytes.STATE_ROLES)):
            return True  # its dtype tag can be any float's, and the bytes are still packed
        if _is_wide_float(codes):
            return "weight_packed" in roles or "qweight" in roles
        if DTYPES[codes.dtype].is_float:
            # With no config and no scale, an FP8 tensor is a plain cast.
            scaled = not roles.keys().isdisjoint((*WEIGHT_SCALES, *INPUT_SCALES))
            declared = self.config.method is not None and not self.config.plain_fp8(
                module.removeprefix(self.component.prefix)
            )
            return scaled or "comfy_quant" in roles or (declared and len(codes.shape) in (2, 3))
        return len(codes.shape) > 1

    def _quantized(self, module: str, roles: dict[str, Tensor], codes: Tensor) -> Weight:
        scheme = self.config.scheme(module.removeprefix(self.component.prefix))
        group = Group(
            module, roles, codes, self.config, scheme, not codes.name.startswith(f"{module}."), self.component.complete
        )
        form = form_of(group)
        if template := self.templates.get(form):
            return template.weight_of(group)
        try:
            weight = self._decode(group)
        except Undecodable as problem:
            if problem.fault is not None:
                group.faults.append(problem.fault)
            # Codes that are tagged as wide floats are packed bytes, and so are all those of bitsandbytes.
            is_packed = _is_wide_float(codes) or any(role.startswith("weight.") for role in roles)
            taken = {*(scale.tensor for scale in group.scales), *([codes] if is_packed else [])}
            group.scales += _unknown_floats(tensor for tensor in roles.values() if tensor not in taken)
            return Weight(**group.identity(), skip_reason=str(problem))
        if not weight.faults and not isinstance(weight, bitsandbytes.FourBitWeight):
            self.templates[form] = Template(weight)
        return weight

    def _decode(self, group: Group) -> Weight:
        roles, dtype, method = group.roles, group.codes.dtype, self.config.method
        if self.config.unsupported:
            raise Undecodable(self.config.unsupported)
        if method == "mlx":
            return mlx_weight(group)
        if group.scheme.format not in _SCHEME_FORMATS:
            raise Undecodable(f"the {group.scheme.format} layout is not supported")
        if unknown := [role for role in roles if role not in _KNOWN_ROLES]:
            raise Undecodable(f"a layout with {unknown[0]!r} is not supported")
        if any(role.startswith("weight.") for role in roles) or (method == "bitsandbytes" and dtype == "U8"):
            return bitsandbytes.four_bit_weight(group, self.shapes)
        if "SCB" in roles or method == "bitsandbytes":
            return bitsandbytes.eight_bit_weight(group)
        if "qweight" in roles:
            return awq_gptq_weight(group)
        if dtype == "U8" or (dtype == "I8" and method == "fp8"):
            return comfy_nvfp4_weight(group) if method == "comfyui" else fp4_weight(group)
        if dtype.startswith("F8"):
            return fp8_weight(group)
        described = method == "compressed-tensors" or (dtype == "I8" and "weight_scale" in roles)
        if described and (dtype == "I8" or (dtype == "I32" and "weight_packed" in roles)):
            return integer_weight(group)
        raise Undecodable(f"{dtype} codes in a layout that is not known")
