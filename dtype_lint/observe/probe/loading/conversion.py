"""From stored names to a model's parameters. Every use of transformers' loading internals is in this file."""

import copy
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from msgspec import Struct, field
from msgspec.structs import replace
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import (
    MergeModulelist,
    Transpose,
    WeightConverter,
    WeightRenaming,
    rename_source_key,
    revert_weight_conversion,
)
from transformers.pytorch_utils import Conv1D

from dtype_lint.observe.probe.loading.conventions import restored_experts, restored_source
from dtype_lint.observe.probe.loading.sources import Source, WeightFile, absent, stored
from dtype_lint.util.text import natural_key
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight


class _Conversion(Struct):
    """Stored weights that transformers merges, splits or reorders into one or more parameters."""

    module: Any
    converter: Any
    first_target: str
    by_pattern: dict[str, list[Weight]] = field(default_factory=lambda: defaultdict(list))

    def sources(self, shapes: dict[str, tuple[int, ...]]) -> Iterator[Source]:
        patterns = self.converter.target_patterns
        for name in dict.fromkeys(self.first_target.replace(patterns[0], pattern) for pattern in patterns):
            if name in shapes:
                yield self._source(name, shapes[name])

    def _source(self, name: str, shape: tuple[int, ...]) -> Source:
        lists = {
            pattern: self.by_pattern[pattern]
            for pattern in self.converter.source_patterns
            if pattern in self.by_pattern
        }
        weights = [weight for members in lists.values() for weight in members]
        operations = self.converter.operations
        if undecodable := next((weight for weight in weights if weight.skip_reason), None):
            return stored(name, shape, undecodable)
        if len(weights) == 1 and weights[0].experts and all(isinstance(op, Transpose) for op in operations):
            return stored(name, shape, weights[0], transposed=not getattr(operations[0], "check_dims", False))
        whole = Source(name, shape, weights, lambda file: self._convert(file, lists)[name], is_converted=True)
        if not (isinstance(operations[0], MergeModulelist) and len(self.converter.target_patterns) == 1):
            return whole
        if any(len(members) != shape[0] for members in lists.values()):
            reason = f"the checkpoint does not hold exactly the {shape[0]} experts that the config names"
            return replace(absent(name, shape, reason, weights), is_converted=True)
        if any(weight.shape != members[0].shape for members in lists.values() for weight in members):
            return replace(absent(name, shape, "its stored experts differ in shape", weights), is_converted=True)

        def expert(number: int) -> Source:
            of_expert = {pattern: [members[number]] for pattern, members in lists.items()}
            members = [weight for [weight] in of_expert.values()]
            return Source(name, shape[1:], members, lambda file: self._convert(file, of_expert)[name][0], None, number)

        whole.expert = expert
        return whole

    def _convert(self, file: WeightFile, lists: dict[str, list[Weight]]) -> dict[str, torch.Tensor]:
        converter = copy.deepcopy(self.converter)
        for pattern, weights in lists.items():
            for weight in weights:
                converter.add_tensor(self.first_target, weight.name, pattern, file.whole(weight))
        converted = converter.convert(self.first_target, model=self.module, config=self.module.config)
        return {name: value[0] if isinstance(value, list) else value for name, value in converted.items()}


def find_sources(module: Any, model: Model) -> dict[str, Source]:
    """A source for each parameter and stored buffer that the checkpoint supplies, tied ones included."""
    state = module.state_dict()
    shapes = {name: tuple(tensor.shape) for name, tensor in state.items()}
    mapping = get_model_conversion_mapping(module)
    renamings = [entry for entry in mapping if isinstance(entry, WeightRenaming)]
    converters = [entry for entry in mapping if isinstance(entry, WeightConverter)]
    by_pattern = {pattern: converter for converter in converters for pattern in converter.source_patterns}
    sources: dict[str, Source] = {}
    conversions: dict[str, _Conversion] = {}
    for weight in sorted(model.weights, key=lambda weight: natural_key(weight.name)):
        key = model.local(weight.name)
        name, pattern = rename_source_key(key, renamings, converters, module.base_model_prefix, state)
        if name not in state and key in state:
            name, pattern = key, None
        if name not in state and (spellings := model.conventions.names_in_transformers(key, module.base_model_prefix)):
            name, pattern = next((spelling for spelling in spellings if spelling in state), name), None
        if name in state and pattern is None:
            sources[name] = restored_source(model, name, shapes[name], weight) or stored(name, shapes[name], weight)
        elif name in state and pattern is not None:
            conversion = conversions.setdefault(name, _Conversion(module, by_pattern[pattern], name))
            conversion.by_pattern[pattern].append(weight)
    sources |= {source.name: source for conversion in conversions.values() for source in conversion.sources(shapes)}
    sources |= {source.name: source for source in _turned_conv1d(module, model, sources)}
    sources |= {source.name: source for source in restored_experts(model, shapes)}

    tied = defaultdict(list)
    for name, original in module.all_tied_weights_keys.items():
        tied[original].append(name)
    for original, names in tied.items():
        if supplier := next((sources[name] for name in (original, *names) if name in sources), None):
            for name in (original, *names):
                sources.setdefault(name, supplier)
    return sources


def _turned_conv1d(module: Any, model: Model, sources: dict[str, Source]) -> Iterator[Source]:
    """GPT-2's Conv1D has its weight as [inputs, outputs]. Most tools that convert it store it the other way round."""
    names = (f"{path}.weight" for path, holder in module.named_modules() if isinstance(holder, Conv1D))
    stored_as = [
        (source, weight)
        for name in names
        if (source := sources.get(name))
        for weight in source.weights or source.unusable
    ]
    converted = [(source, weight) for source, weight in stored_as if weight.scheme or model.conventions.converter]
    # A square weight does not show which way round it is, so the others decide.
    if any(weight.shape == source.shape != source.shape[::-1] for source, weight in converted):
        return
    for source, weight in converted:
        if weight.has_values and weight.shape == source.shape[::-1]:
            yield Source(source.name, source.shape, [weight], partial(_transposed, weight))


def _transposed(weight: Weight, file: WeightFile) -> torch.Tensor:
    return file.whole(weight).T


def as_saved(module: Any, shapes: dict[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
    """The names and shapes of the tensors that `save_pretrained` would write for these parameters."""
    state = {name: torch.empty(shape, device="meta") for name, shape in shapes.items()}
    return {name: tuple(tensor.shape) for name, tensor in revert_weight_conversion(module, state).items()}


def may_be_absent(module: Any) -> list[str]:
    """Patterns for the names that the architecture fills in by itself."""
    return list(module._keys_to_ignore_on_load_missing or ())


def kept_in_fp32(module: Any) -> list[str]:
    return sorted({*(module._keep_in_fp32_modules or ()), *(module._keep_in_fp32_modules_strict or ())})


def build_on_meta(model_class: Any, config: Any, *, eager_attention: bool = False) -> Any:
    """The architecture in bf16, with no memory behind it."""
    # Fused attention is tried first, since engines run that. Eager experts let us load one expert at a time.
    failure = None
    for attention in ("eager",) if eager_attention else ("sdpa", "eager"):
        try:
            with torch.device("meta"):
                return model_class._from_config(
                    copy.deepcopy(config),
                    dtype=torch.bfloat16,
                    attn_implementation=attention,
                    experts_implementation="eager",
                )
        except ValueError as error:
            failure = error
    assert failure is not None
    raise failure
