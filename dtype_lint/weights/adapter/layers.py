"""Fitting each LoRA to the weight that it changes."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping

from dtype_lint.checkpoint.header import Tensor
from dtype_lint.numerics.dtypes import DTYPES
from dtype_lint.weights.adapter.contents import unwrapped
from dtype_lint.weights.adapter.experts import apply_to_experts
from dtype_lint.weights.adapter.merged_weight import AddedBias, DoraMagnitudes, LowRank, TokenRows, Update
from dtype_lint.weights.adapter.plan import Plan
from dtype_lint.weights.config_names import layer_name
from dtype_lint.weights.weight import Weight

Roles = Mapping[str, Tensor]

# transformers' Conv1D stores its weight as [inputs, outputs]. PEFT goes by the class, whatever fan_in_fan_out says.
_CONV1D_MODULES = ("c_attn", "q_attn", "c_proj", "c_fc")
_CONV1D_MODEL_TYPES = frozenset({"gpt2", "openai-gpt", "imagegpt", "decision_transformer"})
_LAYER_NUMBER = re.compile(r"(?<=\.)\d+(?=\.)")


def apply_layers(plan: Plan, layers: Mapping[str, Roles]) -> None:
    stacks: dict[str, list[tuple[Tensor, Tensor]]] = defaultdict(list)
    # An embedding comes before a head that is tied to it, and the innermost of nested LoRAs before the others.
    for wrapped in sorted(layers, key=lambda name: ("a" in layers[name], -name.count(".base_layer"))):
        roles, module = layers[wrapped], unwrapped(wrapped)
        a, b = (roles.get(side) or roles.get(f"embedding_{side}") for side in "ab")
        if "tokens" in roles:
            _replace_tokens(plan, module, roles["tokens"])
        elif a is None or b is None or not all(_is_usable(tensor) for tensor in roles.values()):
            plan.skip(next(iter(roles.values())), "one of its LoRA's tensors is missing, empty or quantized")
        elif len(a.shape) < 2 or len(b.shape) < 2:
            plan.mismatch("flat", a, a=list(a.shape), b=list(b.shape))
        elif weights := plan.find(f"{module}.weight") or plan.find(f"{module}.in_proj_weight"):
            if _is_loaded(plan, wrapped, a, weights[0]):
                _apply(plan, module, roles, a, b, weights)
        elif plan.lora.config.target_parameters and len(a.shape) == len(b.shape) == 2 and not plan.lora.targets(module):
            stacks[module].append((a, b))
        elif _may_be_renamed(plan, module, a, b):
            plan.skip(a, "the base has no weight of this name, but transformers may rename one as it loads")
        else:
            plan.absent(a, f"{module}.weight")
    for module, pairs in stacks.items():
        apply_to_experts(plan, module, pairs)
    adapted = {unwrapped(name) for name, roles in layers.items() if "tokens" not in roles}
    _find_layers_left_out(plan, adapted)
    _find_targets_left_out(plan, adapted)


def _is_usable(tensor: Tensor) -> bool:
    return tensor.size > 0 and DTYPES[tensor.dtype].is_wide_float


def _is_loaded(plan: Plan, wrapped: str, a: Tensor, weight: Weight) -> bool:
    lora, module = plan.lora, unwrapped(wrapped)
    # The LoRA of an attention module covers its out_proj too.
    owner = wrapped.partition(".base_layer.")[0]
    is_tied = lora.config.ensure_weight_tying and weight.name in plan.tied
    if is_tied or lora.targets(module) or lora.targets(owner) or lora.targets_parameter(f"{module}.weight"):
        return True
    plan.mismatch("untargeted", a, name=module)
    return False


def _may_be_renamed(plan: Plan, module: str, a: Tensor, b: Tensor) -> bool:
    """transformers renames many modules of vision and audio models, and splits or joins the weights of experts."""
    layer = layer_name(module)
    is_text = bool(plan.base.ends.embeddings) and (layer is None or layer.branch in ("main", "draft"))
    if not plan.base.component.config or (is_text and "expert" not in module):
        return False
    return any(a.shape[1] in weight.shape and b.shape[0] in weight.shape for weight in plan.base.weights)


def _is_transposed(plan: Plan, weight: Weight) -> bool:
    types = plan.base.component.model_types()
    if weight.scheme or plan.base.conventions.converter or len(weight.shape) != 2:
        return False  # quantizers and converters turn a Conv1D into a linear layer
    if not types:
        return bool(plan.lora.config.fan_in_fan_out)
    is_conv1d = bool(plan.lora.config.fan_in_fan_out) or not _CONV1D_MODEL_TYPES.isdisjoint(types)
    return is_conv1d and weight.place.leaf in _CONV1D_MODULES


def _apply(plan: Plan, module: str, roles: Roles, a: Tensor, b: Tensor, weights: list[Weight]) -> None:
    lora, weight = plan.lora, weights[0]
    if not weight.has_values:
        return plan.skip(a, f"{weight.name} of the base cannot be decoded")
    if plan.base.conventions.is_stored_differently(weight):
        return plan.skip(a, f"{plan.base.conventions.converter} stores {weight.name} in another form")
    name = f"{module}.weight" if lora.targets_parameter(f"{module}.weight") else module
    transposed = "embedding_a" in roles or _is_transposed(plan, weight)
    change = (a.shape[1], b.shape[0]) if transposed else (b.shape[0], *a.shape[1:])
    rank, magnitudes = lora.rank(name), roles.get("magnitudes")
    if len(a.shape) > 2 and b.shape[1] < a.shape[0] == rank:
        return plan.skip(a, "PEFT does not merge a LoRA into a grouped convolution")
    if not a.shape[0] == math.prod(b.shape[1:]) == rank:
        return plan.mismatch("rank", a, a=list(a.shape), b=list(b.shape), rank=rank)
    if change != weight.shape or (transposed and len(a.shape) > 2):
        return plan.mismatch("shape", a, stored=list(change), name=weight.name, needed=list(weight.shape))
    if bool(lora.config.use_dora) != (magnitudes is not None):
        return plan.mismatch("no-magnitudes" if lora.config.use_dora else "unused-magnitudes", magnitudes or a)
    for vector in filter(None, (magnitudes, roles.get("bias"))):
        if vector.size != b.shape[0]:
            return plan.mismatch("vector", vector, stored=list(vector.shape), outputs=b.shape[0])
    updates: list[Update] = [LowRank(a, b, lora.scaling(name), transposed)]
    updates += [DoraMagnitudes(magnitudes, transposed)] if magnitudes else []
    for copy in weights:
        plan.updates[copy.name] += updates
    if bias := roles.get("bias"):
        base_bias = next(iter(plan.find(f"{module}.bias")), None)
        if base_bias is None or base_bias.shape != (bias.size,):
            return plan.skip(bias, "the base's layer has no bias to add it to, so PEFT cannot merge it either")
        plan.updates[base_bias.name].append(AddedBias(bias, lora.scaling(name)))
    return None


def _replace_tokens(plan: Plan, module: str, tensor: Tensor) -> None:
    tokens = plan.lora.config.trainable_token_indices
    if isinstance(tokens, dict):
        tokens = next((indices for name, indices in tokens.items() if module.endswith(name)), None)
    weights = plan.find(f"{module}.weight")
    if not weights:
        plan.absent(tensor, f"{module}.weight")
    elif not tokens or not weights[0].has_values or not _is_usable(tensor):
        plan.skip(tensor, "trainable_token_indices lists no tokens for it, or the values cannot be decoded")
    elif (
        tensor.shape != (len(tokens), *weights[0].shape[1:])
        or not 0 <= min(tokens) <= max(tokens) < weights[0].shape[0]
    ):
        plan.mismatch("tokens", tensor, stored=list(tensor.shape), last=max(tokens), needed=list(weights[0].shape))
    else:
        for weight in weights:
            plan.updates[weight.name].append(TokenRows(tensor, tuple(tokens)))


def _find_layers_left_out(plan: Plan, adapted: set[str]) -> None:
    """The config asks for a LoRA in a layer of the base, and the adapter has one only in other layers."""
    if plan.lora.config.target_modules is None:
        return
    layers = sorted({weight.place.layer for weight in plan.base.weights if weight.place.layer is not None})
    for parts in sorted({tuple(_LAYER_NUMBER.split(module, maxsplit=1)) for module in adapted}):
        for module in (str(layer).join(parts) for layer in layers if len(parts) == 2):
            weights = [] if module in adapted else plan.find(f"{module}.weight")
            if weights and not plan.base.is_draft(weights[0]) and plan.lora.targets(module):
                plan.mismatch("left-out", weights[0].name)


def _find_targets_left_out(plan: Plan, adapted: set[str]) -> None:
    """The config lists a kind of layer that the base has, and the adapter has no LoRA for it in any layer."""
    base, leaves = plan.base, {module.rpartition(".")[2] for module in adapted}
    # transformers stacks and renames experts, and then a listed name may match no module.
    has_experts = any(weight.place.is_routed for weight in base.weights)
    if not adapted or not isinstance(plan.lora.config.target_modules, list) or has_experts:
        return
    for weight in base.weights:
        layer = layer_name(weight.module)
        is_linear = len(weight.shape) == 2 and layer is not None and layer.branch == "main"
        if (
            is_linear
            and not base.is_draft(weight)
            and weight.place.leaf not in leaves
            and plan.lora.targets(weight.module)
        ):
            plan.mismatch("target-left-out", weight.name)
