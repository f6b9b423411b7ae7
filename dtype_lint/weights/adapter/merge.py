"""From an adapter and its base to one model, whose weights are merged as they are read."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from functools import partial

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from dtype_lint.results.findings import Skipped
from dtype_lint.storage.store import Store
from dtype_lint.util.text import counted
from dtype_lint.weights.adapter.config import Lora
from dtype_lint.weights.adapter.contents import contents_of, tensor_without_prefix, unwrapped
from dtype_lint.weights.adapter.layers import apply_layers
from dtype_lint.weights.adapter.merged_weight import DoraMagnitudes, Update, merged
from dtype_lint.weights.adapter.objections import objections
from dtype_lint.weights.adapter.plan import AdapterMismatch, Plan
from dtype_lint.weights.adapter.saved import apply_saved
from dtype_lint.weights.reader import TensorReader
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Undecodable, Weight


class Merge(Struct, frozen=True):
    # The base, as the user named it.
    base: str
    # The adapter as it is stored.
    adapter: Model
    model: Model
    mismatches: tuple[AdapterMismatch, ...]
    # For each tensor and module of the merged model that the adapter changes, the adapter's tensors that do so.
    sources: Mapping[str, Sequence[str]]
    # Faults that leave the merge whole: PEFT would not load the adapter, or it was made for other weights.
    objections: tuple[AdapterMismatch, ...]


def merge(adapter: Model, lora: Lora, base: Model, name: str, store: Store, executor: Executor) -> Merge:
    plan, contents = Plan(base, lora), contents_of(adapter.component)
    apply_saved(
        plan, contents.saved, [unwrapped(name) for name, roles in contents.layers.items() if "tokens" not in roles]
    )
    apply_layers(plan, contents.layers)
    for tensor in contents.unknown:
        plan.skip(tensor, "PEFT does not save a LoRA's tensor under such a name")
    if stray := tensor_without_prefix(adapter.component):
        plan.gaps.append(Skipped(stray.name, "PeftModel ignores a name that does not start with base_model.model"))
    if not contents.layers:
        plan.gaps.append(Skipped(adapter.component.weight_set.label, "it holds no LoRA"))

    changed = executor.map(partial(_with_updates, store), map(plan.weights.get, plan.updates), plan.updates.values())
    weights = plan.weights | dict(zip(plan.updates, changed, strict=True))
    component = replace(
        base.component,
        config=plan.config,
        tensors={tensor.name: tensor for weight in weights.values() for tensor in weight.parts},
        files=[*adapter.component.files, *base.component.files],
        index_faults=[*adapter.component.index_faults, *base.component.index_faults],
        skipped=[*adapter.component.skipped, *base.component.skipped, *plan.gaps],
        remarks=[_summary(plan, name), *plan.remarks, *adapter.component.remarks, *base.component.remarks],
    )
    model = Model(component, base.quantization, list(dict.fromkeys(weights.values())), base.vocabulary)
    return Merge(
        name,
        adapter,
        model,
        tuple(plan.mismatches),
        _sources(plan),
        tuple(objections(plan, adapter.component, contents, name)),
    )


def _with_updates(store: Store, base: Weight, planned: Sequence[Update]) -> Weight:
    updates: list[Update] = []
    for update in planned:
        if isinstance(update, DoraMagnitudes):
            with store.reader(base.spans(0, base.matrix[0])) as reader, np.errstate(all="ignore"):
                try:
                    update = update.measured(TensorReader(reader), merged(base, tuple(updates)))
                except Undecodable:
                    return base  # the scan meets the same problem, and reports it
        updates.append(update)
    return merged(base, tuple(updates))


def _sources(plan: Plan) -> dict[str, list[str]]:
    sources: dict[str, list[str]] = {}
    for name in dict.fromkeys((*plan.replaced, *plan.updates)):
        tensors = [plan.replaced[name]] if name in plan.replaced else []
        tensors += [tensor for update in plan.updates.get(name, ()) for tensor in update.sources]
        for subject in {plan.weights[name].key, plan.weights[name].module}:
            sources.setdefault(subject, []).extend(tensor.name for tensor in tensors)
    return sources


def _summary(plan: Plan, base: str) -> str:
    replaced = f", and replaces {len(plan.replaced):,}" if plan.replaced else ""
    return f"Merged into {base}: the adapter changes {counted(len(plan.updates), 'weight')}{replaced}."
