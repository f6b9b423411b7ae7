"""From a component's tensors to its logical weights. Every tensor ends up in exactly one."""

import re
import sys
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property

from msgspec import Struct

from dtype_lint.checkpoint.checkpoint import Component
from dtype_lint.checkpoint.header import Tensor
from dtype_lint.checkpoint.vocabulary import Vocabulary, read_vocabulary
from dtype_lint.knowledge.names import names
from dtype_lint.numerics.dtypes import DTYPES
from dtype_lint.numerics.formats import E4M3
from dtype_lint.storage.store import Store
from dtype_lint.util.progress import in_steps
from dtype_lint.weights.config_names import is_in_draft_stack
from dtype_lint.weights.ends import Ends, ends_of
from dtype_lint.weights.layouts.fp4 import GLOBAL_SCALES
from dtype_lint.weights.layouts.fp8 import Fp8Weight
from dtype_lint.weights.layouts.plain import plain_weight
from dtype_lint.weights.layouts.smoothed import smoothed
from dtype_lint.weights.layouts.stored_module import INPUT_SCALES, WEIGHT_SCALES, EarlyReads, StoredModule
from dtype_lint.weights.layouts.template import Template, form_of
from dtype_lint.weights.quant_config import QuantConfig
from dtype_lint.weights.scheme import UNKNOWN_SCHEME
from dtype_lint.weights.tools import conventions_of, read_quant_config
from dtype_lint.weights.tools.conventions import Conventions
from dtype_lint.weights.weight import Scale, Undecodable, Weight

# Ordinary parameters have these names too, so they do not show that a module is quantized.
_AMBIGUOUS_ROLES = frozenset({"weight", "blocks", "scale", "scales", "scale_inv"})
_QUANTIZATION_SCALES = frozenset({*WEIGHT_SCALES, *INPUT_SCALES, *GLOBAL_SCALES}) - _AMBIGUOUS_ROLES
_CACHE_SCALES = ("k_scale", "v_scale", "kv_scale", "q_scale", "prob_scale")
# vLLM 0.35.0 and SGLang 1.0.1 use none of these, and round the cache with its scale alone.
_CACHE_OFFSETS = ("k_bias", "v_bias", "q_zero_point", "k_zero_point", "v_zero_point")
# Quark and Quanto store these. In a model that is not quantized, the first can be a learnt parameter.
_OUTPUT_SCALES = ("output_scale", "prob_output_scale")
# Each of these is a weight by itself, even in a quantized module.
_INDEPENDENT_ROLES = frozenset({"bias", *_OUTPUT_SCALES, *_CACHE_SCALES, *_CACHE_OFFSETS})
_STACKED = re.compile(r"(.*experts\.(?:gate_up_proj|gate_proj|up_proj|down_proj))(?:_(\w+))?", re.DOTALL)
# An integer tensor this large, whatever its name, is more likely packed weights than an index or a mask.
_PACKED_SIZE = 4096


class Model(Struct, eq=False, dict=True):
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

    @cached_property
    def ends(self) -> Ends:
        return ends_of(self)

    @cached_property
    def conventions(self) -> Conventions:
        return conventions_of(self.component, self.quantization, self.weights)

    def fused_with(self, weight: Weight) -> list[Weight]:
        """The other projections that read the same input, and that engines load as one matrix with this one."""
        if not self.quantization.tool.may_be_fused:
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
    resolver = _Resolver(component, config, store)
    modules: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in component.tensors.items():
        module, role = resolver.module_and_role(name)
        # Two spellings can claim one role, and neither tensor may be dropped.
        modules[module if role not in modules[module] else f"{name}\0"][sys.intern(role)] = tensor
    # Each module's table is dropped as its weights are made, which then take its memory.
    each_module = in_steps("Sorting tensors", list(modules), len(modules))
    weights = [weight for module in each_module for weight in resolver.weights(module, modules.pop(module))]
    return Model(component, config, weights, read_vocabulary(store, component))


def _is_narrow_matrix(tensor: Tensor) -> bool:
    return DTYPES[tensor.dtype].is_float and DTYPES[tensor.dtype].bits <= 8 and len(tensor.shape) > 1


def _skipped(module: str, tensors: list[Tensor], reason: str) -> Weight:
    main = max(tensors, key=lambda tensor: tensor.nbytes)
    name = module or main.name
    parts, floats = tuple(tensors), tuple(_unknown_floats(tensors))
    return Weight(
        name=main.name, module=name, tensor=main, parts=parts, scheme=UNKNOWN_SCHEME, scales=floats, skip_reason=reason
    )


def _unknown_floats(tensors: Iterable[Tensor]) -> list[Scale]:
    """Whatever these tensors mean, the scan can still search them for NaN and Inf."""
    floats = (tensor for tensor in tensors if DTYPES[tensor.dtype].is_float and tensor.size)
    return [Scale(tensor, "unknown", 1.0, tensor.dtype) for tensor in floats]


class _Resolver:
    def __init__(self, component: Component, config: QuantConfig, store: Store) -> None:
        self._component = component
        self._config = config
        self._early_reads = EarlyReads(store)
        self._templates: dict[Hashable, Template] = {}
        self._layouts = layouts = config.tool.layouts_to_try
        # Where a module has both, `weight_packed` and its like hold the codes, and not `weight`.
        code_roles = dict.fromkeys(role for layout in layouts for role in layout.code_roles)
        self._code_roles = sorted(code_roles, key=lambda role: (role in _AMBIGUOUS_ROLES, role == "weight"))
        self._sure_code_roles = code_roles.keys() - _AMBIGUOUS_ROLES
        self._packing_roles = {role for layout in layouts for role in layout.packing_roles}
        dotted = "|".join(layout.dotted_roles for layout in layouts if layout.dotted_roles)
        self._dotted_role = re.compile(rf"(.*)\.({dotted})", re.DOTALL)
        # A tool that we do not know may store a weight as `weight.data`, `weight.scale` and so on.
        self._split_weights = {
            name.partition(".weight.")[0]
            for name, tensor in component.tensors.items()
            if ".weight." in name and not DTYPES[tensor.dtype].is_wide_float
        }

    def module_and_role(self, name: str) -> tuple[str, str]:
        if own := self._config.tool.module_and_role(name):
            return own
        module, _, role = name.rpartition(".")
        if module.endswith("experts") and (match := _STACKED.fullmatch(name)):
            return match[1], match[2] or "weight"
        if ".weight" in module and (match := self._dotted_role.fullmatch(name)):
            return match[1], match[2]
        if ".weight." in name and (holder := name.partition(".weight.")[0]) in self._split_weights:
            return holder, name.removeprefix(f"{holder}.")
        return module, role

    def weights(self, module: str, roles: dict[str, Tensor]) -> Iterator[Weight]:
        for role in [role for role in roles if role in _INDEPENDENT_ROLES]:
            yield self._independent(module, role, roles.pop(role))
        codes = next((roles[role] for role in self._code_roles if role in roles), None)
        if codes is not None and self._is_quantized(module, codes, roles):
            yield self._quantized(module, roles, codes)
        elif any(self._looks_packed(role, tensor) for role, tensor in roles.items()) and module:
            reason = self._config.unsupported or "integer tensors in a layout that is not known"
            yield _skipped(module, list(roles.values()), reason)
        elif any("scale" in role for role in roles) and any(map(_is_narrow_matrix, roles.values())):
            yield _skipped(module, list(roles.values()), "FP8 tensors with scales in a layout that is not known")
        else:
            yield from self._unquantized(module, roles)

    def _independent(self, module: str, role: str, tensor: Tensor) -> Weight:
        config = self._config
        # Some models have a learnt vector with the name of a cache's scale.
        is_scale = config.quantized_cache or tensor.size == 1 or tensor.shape[1:] == (1, 1)
        # BEiT's attention has a learnt `v_bias`. That of a cache is beside the projection's weight.
        is_offset = role in _CACHE_OFFSETS and (role.endswith("zero_point") or module.endswith(f"{role[0]}_proj"))
        is_cached = role == "output_scale" and module.rpartition(".")[2] in config.tool.cached_outputs
        if (role in _CACHE_SCALES and is_scale) or is_cached:
            scale = Scale(tensor, "kv", E4M3.max, tensor.dtype, used=config.quantized_cache or config.method is None)
        elif is_offset and config.method:
            scale = Scale(tensor, "offset", 1.0, tensor.dtype, used=False)
        elif role in _OUTPUT_SCALES and (config.tool.cached_outputs or module in self._split_weights):
            scale = Scale(tensor, "unknown", 1.0, tensor.dtype, used=False)
        else:
            return plain_weight(tensor)
        return Weight(name=tensor.name, module=module or tensor.name, tensor=tensor, parts=(tensor,), scales=(scale,))

    def _unquantized(self, module: str, roles: dict[str, Tensor]) -> Iterator[Weight]:
        smoothing = self._config.tool.smoothing_role
        found = [role for role in roles if role in _QUANTIZATION_SCALES or role == smoothing]
        stray = [roles.pop(role) for role in found if self._config.method]
        if stray:
            yield _skipped(module, stray, "these scales have no quantized weight beside them")
        for role, tensor in roles.items():
            if self._looks_packed(role, tensor):
                yield _skipped("", [tensor], "integers in a layout that is not known")
            else:
                yield plain_weight(tensor)

    def _looks_packed(self, role: str, tensor: Tensor) -> bool:
        if DTYPES[tensor.dtype].is_float or tensor.dtype == "BOOL":
            return False
        if names().is_buffer(tensor.name, len(tensor.shape)):
            return False
        if role.startswith("weight.") and len(tensor.shape) > 1:
            return True
        if role in self._code_roles and (role != "weight" or len(tensor.shape) > 1):
            return True
        return DTYPES[tensor.dtype].bits < 64 and tensor.size >= _PACKED_SIZE

    def _is_quantized(self, module: str, codes: Tensor, roles: dict[str, Tensor]) -> bool:
        if not self._packing_roles.isdisjoint(roles):
            return True
        if DTYPES[codes.dtype].is_wide_float:
            return not self._sure_code_roles.isdisjoint(roles)
        if not DTYPES[codes.dtype].is_float:
            return len(codes.shape) > 1
        if not roles.keys().isdisjoint(Fp8Weight.other_roles):
            return True
        # An FP8 tensor with no scale is a plain cast, unless the config says that it should have one.
        config, name = self._config, module.removeprefix(self._component.prefix)
        return config.method is not None and not config.plain_fp8(name) and len(codes.shape) in (2, 3)

    def _quantized(self, name: str, roles: dict[str, Tensor], codes: Tensor) -> Weight:
        factors = roles.get(self._config.tool.smoothing_role or "")
        module = StoredModule(
            name,
            {role: tensor for role, tensor in roles.items() if tensor is not factors} if factors else roles,
            codes,
            self._config,
            self._config.declared(name.removeprefix(self._component.prefix)),
            is_bare=not codes.name.startswith(f"{name}."),
            is_complete=self._component.complete,
            early_reads=self._early_reads,
        )
        try:
            if factors is None:
                return self._like_its_kind(module)
            return smoothed(self._decodable(module), factors)
        except Undecodable as problem:
            module.roles = roles
            return self._undecodable(module, problem)

    def _like_its_kind(self, module: StoredModule) -> Weight:
        form = form_of(module)
        if template := self._templates.get(form):
            return template.weight_of(module)
        weight = self._decodable(module)
        if not weight.faults and not module.was_read:
            self._templates[form] = Template(weight)
        return weight

    def _decodable(self, module: StoredModule) -> Weight:
        if self._config.unsupported:
            raise Undecodable(self._config.unsupported)
        self._config.tool.admit(module)
        for layout in self._layouts:
            if layout.claims(module):
                return layout.of(module)
        raise Undecodable(f"{module.codes.dtype} codes in a layout that is not known")

    def _undecodable(self, module: StoredModule, problem: Undecodable) -> Weight:
        if problem.fault is not None:
            module.faults.append(problem.fault)
        explained = {scale.tensor for scale in module.scales}
        # Packed bytes under the dtype of a float would look like NaN and Inf.
        if DTYPES[module.codes.dtype].is_wide_float or not self._packing_roles.isdisjoint(module.roles):
            explained.add(module.codes)
        module.scales += _unknown_floats(tensor for tensor in module.roles.values() if tensor not in explained)
        return Weight(**module.weight_fields(block=None), skip_reason=str(problem))
