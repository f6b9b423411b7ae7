"""Why an adapter whose tensors all have a place in the base would still not give the merged model."""

import posixpath
from collections.abc import Iterator

from dtype_lint.checkpoint.checkpoint import Component
from dtype_lint.checkpoint.fix_record import rescales_of, source_name
from dtype_lint.results.repairs import SetJson
from dtype_lint.weights.adapter.config import CONFIG_FILE, why_peft_refuses
from dtype_lint.weights.adapter.contents import PREFIX, AdapterContents, unwrapped
from dtype_lint.weights.adapter.plan import AdapterMismatch, Plan

_WEIGHTS_FILE = "adapter_model.safetensors"
_TASKS_WITH_A_HEAD = ("CAUSAL_LM", "SEQ_CLS", "TOKEN_CLS", "QUESTION_ANS")


def objections(plan: Plan, adapter: Component, contents: AdapterContents, base_name: str) -> Iterator[AdapterMismatch]:
    config = adapter.side_configs[CONFIG_FILE]
    if reason := why_peft_refuses(plan.lora.config, config):
        yield AdapterMismatch("refused-config", posixpath.join(adapter.folder, CONFIG_FILE), {"reason": reason})
    yield from (
        AdapterMismatch("file-name", file, {}) for file in adapter.files if posixpath.basename(file) != _WEIGHTS_FILE
    )
    yield from _wrong_prefixes(plan, contents)
    yield from _changes_to_rescaled_weights(plan, str(config.get("base_model_name_or_path")), base_name)


def _wrong_prefixes(plan: Plan, contents: AdapterContents) -> Iterator[AdapterMismatch]:
    base = plan.base
    # Only a text model is known to be loaded under the names that it is stored with.
    is_text_model = len(base.component.model_types()) == 1 and bool(base.ends.embeddings)
    may_be_renamed = not is_text_model or base.conventions.converter is not None
    needs_head = plan.lora.config.task_type in _TASKS_WITH_A_HEAD
    for module, roles in contents.layers.items():
        name = f"{unwrapped(module)}.weight"
        if starts := plan.lookup.misplaced_prefix(name, may_be_renamed=may_be_renamed, needs_head=needs_head):
            written, expected = (f"{PREFIX}{start}." if start else PREFIX for start in starts)
            yield from (
                AdapterMismatch("prefix", tensor.name, {"written": written, "expected": expected})
                for tensor in roles.values()
            )


def _changes_to_rescaled_weights(plan: Plan, trained_on: str, base_name: str) -> Iterator[AdapterMismatch]:
    """`fix` multiplies weights by powers of two, and a LoRA that was trained before that no longer fits them."""
    component = plan.base.component
    edits = (edit for repair in rescales_of(component) for edit in repair.edits if not isinstance(edit, SetJson))
    rescaled, original = {edit.tensor for edit in edits}, source_name(component) or "the original"
    trained_on, copy, source = (posixpath.basename(name.rstrip("/")) for name in (trained_on, base_name, original))
    if trained_on == copy != source:
        return
    outcome = "for-the-original" if trained_on == source != copy else "rescaled-base"
    for name in dict.fromkeys((*plan.updates, *plan.replaced)):
        weight = plan.base.by_name.get(name)
        if weight and any(tensor.name in rescaled for tensor in weight.parts):
            yield AdapterMismatch(outcome, name, {"original": original})
