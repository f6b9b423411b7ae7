"""The head of a classifier or another model for one task, against the class and the labels in the config."""

from collections.abc import Iterator

from dtype_lint.judge.files.structure.config_sizes import wrong_rows
from dtype_lint.judge.files.structure.draft_models import is_draft_model
from dtype_lint.judge.files.structure.embedding_and_head import MAY_BE_BASE_MODEL, class_named
from dtype_lint.judge.files.structure.fault import HeaderFacts, StructureFault
from dtype_lint.judge.files.structure.layer_counts import positive_int
from dtype_lint.judge.files.structure.outline import Outline, known_shape
from dtype_lint.knowledge.anatomy import anatomy, ends_in, has_part
from dtype_lint.weights.ends import is_tied
from dtype_lint.weights.resolve import Model

# What transformers takes where the config names no labels.
_DEFAULT_LABELS = 2


def check(facts: HeaderFacts, outline: Outline) -> Iterator[StructureFault]:
    model, known = outline.model, anatomy()
    if is_draft_model(model):
        return
    config, masked = model.component.config, None
    if config.get("model_type") in known.masked_head_model_types and is_tied(model.component) is not False:
        masked = class_named(model, [r"\w+ForMaskedLM"])
    architecture = masked or class_named(model, known.classes_with_task_head)
    has_no_labels = config.get("id2label") == {} or config.get("num_labels") == 0
    if not architecture or has_no_labels or model.component.is_for_embeddings or not outline.stacks:
        return
    outer = {model.local(weight.place.stack or weight.module) for weight in model.weights}
    if any(has_part(name, known.task_heads) for name in outer):
        yield from _lost_modules(facts, model, architecture)
        yield from _labels(facts, model, architecture)
        return
    # A class with a head keeps its base model under one prefix. Saved from the base class, the names have none.
    roots = {name.partition(".")[0] for name in outer}
    is_from_base_class = not roots.isdisjoint(("embeddings", "embed_tokens", "wte"))
    # Many embedding models were saved from the base class with the config of the masked model that they started from.
    if len(roots) == 1 or (is_from_base_class and not masked):
        fault = StructureFault(facts.rule("missing-weight").finding("task-head", architecture=architecture))
        yield fault.doubted(MAY_BE_BASE_MODEL if masked or is_from_base_class else None)


def _lost_modules(facts: HeaderFacts, model: Model, architecture: str) -> Iterator[StructureFault]:
    for classes, modules in anatomy().task_head_modules.items():
        if not ends_in(architecture[:200], [classes]):
            continue
        for module in modules:
            if not any(f".{model.local(weight.module)}".endswith(f".{module}") for weight in model.weights):
                name = model.component.prefix + module
                finding = facts.rule("missing-weight").finding(
                    "needed", name, tensor=f"{name}.weight", needed_by=architecture
                )
                yield StructureFault(finding)


def _labels(facts: HeaderFacts, model: Model, architecture: str) -> Iterator[StructureFault]:
    config = model.component.config
    labels = config.get("id2label")
    key = "num_labels" if positive_int(config.get("num_labels")) else "id2label"
    count = positive_int(config.get("num_labels")) or (len(labels) if isinstance(labels, dict) else None)
    # The default is assumed only for a family that has a pattern. Others may use another default or another key.
    if count is None and any(instance.model is model and instance.pattern.exact for instance in facts.instances):
        count = None if any("label" in name for name in config) else _DEFAULT_LABELS
    if not count or not architecture.endswith("Classification"):
        return
    for module in anatomy().label_heads:
        head = model.by_module.get(model.component.prefix + module)
        if head and len(known_shape(head) or ()) == 2 and head.shape[0] != count:
            yield wrong_rows(facts, [head], count, key)
