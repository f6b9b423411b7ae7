"""The parameters that an adapter holds whole: biases, `modules_to_save`, a resized embedding and a new head."""

import re
from collections.abc import Mapping

from dtype_lint.checkpoint.header import Tensor
from dtype_lint.knowledge.anatomy import anatomy, ends_in
from dtype_lint.knowledge.names import names
from dtype_lint.numerics.dtypes import DTYPES
from dtype_lint.weights.adapter.plan import Plan
from dtype_lint.weights.ends import is_tied, text_config
from dtype_lint.weights.place import module_of
from dtype_lint.weights.weight import Weight

_TASK_CLASSES = {
    "SEQ_CLS": "ForSequenceClassification",
    "TOKEN_CLS": "ForTokenClassification",
    "QUESTION_ANS": "ForQuestionAnswering",
}
_CLASS_ENDING = re.compile(r"(For[A-Z]\w*|LMHeadModel|Model)$")
# PEFT saves the modules of these names for the tasks above.
_TASK_HEAD = re.compile(r"(pre_)?classifier|score|qa_outputs|classification_head")
_LANGUAGE_HEAD = re.compile(
    r"(lm_head|cls|embed_out|vocab_(transform|layer_norm|projector)|lm_predictions)\.|decoder\.\w+$"
)


def apply_saved(plan: Plan, saved: Mapping[str, Tensor], adapted: list[str]) -> None:
    """`adapted` are the modules that have a LoRA."""
    saved = dict(saved)
    has_task = plan.lora.config.task_type in _TASK_CLASSES
    head = [
        name
        for name in saved
        if _TASK_HEAD.fullmatch(root := name.partition(".")[0]) and (has_task or plan.lora.saves(root))
    ]
    if head:
        _put_task_head(plan, {name: saved.pop(name) for name in head})
    elif has_task and not any(len(tensor.shape) == 2 for tensor in saved.values()):
        plan.mismatch("no-head", "classifier.weight", task=plan.lora.config.task_type)
    _tie_or_untie(plan, saved, adapted)
    for name, tensor in saved.items():
        _replace(plan, name, tensor)
    _leave_out_unsaved_rows(plan)
    for name, weight in plan.weights.items():
        is_needed = not weight.is_buffer and name not in plan.tied and weight.name.endswith(".weight")
        is_held = any(held in saved for held in (name, f"{weight.module}.weight")) or name in plan.replaced
        if is_needed and not is_held and plan.lora.saves(weight.module) and not plan.base.is_draft(weight):
            plan.mismatch("unsaved", name)


def _put_task_head(plan: Plan, head: Mapping[str, Tensor]) -> None:
    """The base is loaded in a class that has the adapter's head, with its number of labels, in place of its own."""
    class_ending = _TASK_CLASSES.get(plan.lora.config.task_type or "")
    if class_ending:
        plan.weights = {name: weight for name, weight in plan.weights.items() if not _LANGUAGE_HEAD.match(name)}
    widths = {size for weight in plan.weights.values() for size in weight.shape}
    widths |= {tensor.shape[0] for tensor in head.values() if tensor.shape}
    for name, tensor in head.items():
        plan.put(name, tensor)
        if len(tensor.shape) == 2 and tensor.shape[1] not in widths and plan.base.component.complete:
            plan.mismatch("head", tensor, stored=list(tensor.shape))
    classes = plan.config.get("architectures")
    if class_ending and isinstance(classes, list) and classes:
        plan.config["architectures"] = [_CLASS_ENDING.sub("", str(classes[0])) + class_ending]
    if labels := min(
        (tensor.shape[0] for tensor in head.values() if tensor.size and len(tensor.shape) == 2), default=0
    ):
        plan.config["id2label"] = {str(number): f"LABEL_{number}" for number in range(labels)}
        for key in ("label2id", "num_labels"):
            plan.config.pop(key, None)


def _tie_or_untie(plan: Plan, saved: Mapping[str, Tensor], adapted: list[str]) -> None:
    """A tied head shares every change with the embedding, unless `modules_to_save` gives one of them its own copy."""
    embeddings, heads = plan.base.ends
    stored = [head.name for head in heads[:1] if head.name in plan.weights]
    tied = is_tied(plan.base.component)
    if not embeddings or tied is False or (tied is None and stored):
        return
    embedding = embeddings[0]
    named = [name for name in (*saved, *(f"{module}.weight" for module in adapted)) if _is_head(name)]
    head = next(iter(stored or named), "lm_head.weight")
    has_copy = plan.lora.saves(embedding.module) or plan.lora.saves(module_of(head))
    if not stored:
        plan.lookup.add(head)
    if not has_copy or plan.lora.config.ensure_weight_tying:
        plan.tied = {name: [embedding.name, *stored] for name in (embedding.name, head)}
        if any(_is_head(f"{module}.weight") or ends_in(module, anatomy().token_embeddings) for module in adapted):
            plan.remarks.append(
                "The base ties its head to its embedding, so merging a LoRA into one changes both, as it does in "
                "PEFT. Served without merging, the model computes something else."
            )
        return
    plan.set_everywhere("tie_word_embeddings", True, False)
    plan.config["tie_word_embeddings"] = False
    if stored or head in saved:
        plan.weights.setdefault(head, embedding)  # its shape is what the saved head must fit
    elif embedding.scheme:
        plan.skip(embedding.tensor, "the head keeps this quantized embedding while the adapter replaces it")
    else:
        plan.put(head, embedding.tensor)
        del plan.replaced[head]


def _is_head(name: str) -> bool:
    return name.endswith(".weight") and name.count(".") <= 2 and ends_in(module_of(name), anatomy().heads)


def _replace(plan: Plan, name: str, tensor: Tensor) -> None:
    stored, dtype = plan.lookup.find(name), DTYPES[tensor.dtype]
    copies = [copy for copy in plan.tied.get(stored or "", [stored]) if copy in plan.weights]
    if not copies and names().is_buffer(name, len(tensor.shape)):
        return
    if not copies and len(tensor.shape) == 3:
        plan.skip(tensor, "the base stores no such stack of matrices")
    elif not copies:
        plan.absent(tensor, name)
    for copy in filter(None, copies):
        weight = plan.weights[copy]
        if not tensor.size or (weight.is_float and not dtype.is_wide_float):
            plan.skip(tensor, "it is empty or quantized")
        elif plan.base.conventions.is_stored_differently(weight):
            plan.skip(tensor, f"{plan.base.conventions.converter} stores {copy} in another form")
        elif weight.skip_reason or weight.shape == tensor.shape:
            plan.put(copy, tensor)
        elif weight.shape[1:] == tensor.shape[1:] and _spans_vocabulary(plan, weight):
            _resize_vocabulary(plan, tensor.shape[0])
            plan.put(copy, tensor)
        else:
            plan.mismatch("saved-shape", tensor, stored=list(tensor.shape), name=copy, needed=list(weight.shape))


def _leave_out_unsaved_rows(plan: Plan) -> None:
    """Resizing the vocabulary resizes both ends, and PEFT may save only one."""
    embeddings, heads = plan.base.ends
    ends = [end for end in (*embeddings[:1], *heads[:1]) if end.name in plan.weights and end.has_values]
    if any(plan.weights[end.name].shape != end.shape for end in ends):
        reason = "the vocabulary was resized and the adapter does not hold this weight, so its new rows are not known"
        for end in (end for end in ends if plan.weights[end.name] is end):
            plan.weights[end.name] = Weight(
                name=end.name, module=end.module, tensor=end.tensor, parts=end.parts, skip_reason=reason
            )


def _spans_vocabulary(plan: Plan, weight: Weight) -> bool:
    embeddings, heads = plan.base.ends
    rows = {end.shape[0] for end in (*embeddings[:1], *heads[:1])}
    end_names = {end.name for end in (*embeddings, *heads)}
    is_end = weight.place.layer is None and (weight.is_bias or weight.name in end_names)
    return is_end and bool(weight.shape) and weight.shape[0] in rows


def _resize_vocabulary(plan: Plan, size: int) -> None:
    old = text_config(plan.base.component).get("vocab_size")
    if old is not None:
        plan.set_everywhere("vocab_size", old, size)
    remark = (
        f"The adapter changes the vocabulary to {size:,} tokens. "
        f"Call resize_token_embeddings({size}) on the base before you load the adapter."
    )
    if remark not in plan.remarks:
        plan.remarks.append(remark)
