"""EAGLE draft models, which borrow what they lack from the model that they draft for."""

from collections.abc import Iterator

from dtype_lint.judge.files.structure import blocks
from dtype_lint.judge.files.structure.fault import HeaderFacts, StructureFault, wrong_shape
from dtype_lint.judge.files.structure.layer_counts import positive_int
from dtype_lint.judge.files.structure.outline import known_shape
from dtype_lint.knowledge.anatomy import anatomy
from dtype_lint.weights.ends import Ends
from dtype_lint.weights.resolve import Model


def is_draft_model(model: Model) -> bool:
    has_module = any(model.component.prefix + name in model.by_module for name in anatomy().draft_model_modules)
    return has_module or "draft_vocab_size" in model.component.config


def check(facts: HeaderFacts, model: Model, ends: Ends) -> Iterator[StructureFault]:
    if not is_draft_model(model):
        return
    # EAGLE-3's one layer has this name, and no number.
    layer = f"{model.component.prefix}midlayer"
    parts = {
        f"{module.removeprefix(f'{layer}.')}.weight": weight
        for module, weight in model.by_module.items()
        if module.startswith(f"{layer}.")
    }
    yield from blocks.check(facts, {layer: parts})
    config = model.component.config
    uses_fc = all(section.get("use_aux_hidden_state") is not False for section in model.component.sub_configs())
    if parts and uses_fc and f"{model.component.prefix}fc" not in model.by_module:
        yield _needed(facts, model, "fc", "fc.weight", "the layer reads the target model's hidden states through it")
    sizes = (positive_int(section.get("vocab_size")) for section in model.component.sub_configs())
    size, draft_size = next(filter(None, sizes), None), positive_int(config.get("draft_vocab_size"))
    if size and draft_size:
        yield from _vocabulary(facts, model, ends, size, draft_size)


def _vocabulary(facts: HeaderFacts, model: Model, ends: Ends, size: int, draft_size: int) -> Iterator[StructureFault]:
    """A draft may predict only the common tokens. Its token i then stands for the target's token i + d2t[i]."""
    offsets = model.by_module.get(f"{model.component.prefix}d2t")
    if draft_size < size:
        why = f"the config's draft_vocab_size ({draft_size}) is smaller than its vocab_size ({size})"
        if not ends.heads:
            yield _needed(facts, model, "lm_head", "lm_head.weight", why)
        if offsets is None:
            yield _needed(facts, model, "d2t", "d2t", why)
    for weight in filter(None, (*filter(known_shape, ends.heads[:1]), offsets)):
        if weight.shape[:1] != (draft_size,):
            yield StructureFault(
                wrong_shape(facts, "config", weight, [draft_size, *weight.shape[1:]], keys="draft_vocab_size", also="")
            )
    drafted = model.vocabulary.drafted
    if offsets and drafted and not (drafted.start >= 0 and drafted.stop <= size):
        yield StructureFault(
            facts.rule("tokenizer-mismatch").finding(
                "draft", offsets.module, tensor=offsets.key, first=drafted.start, last=drafted.stop - 1, size=size
            )
        )


def _needed(facts: HeaderFacts, model: Model, module: str, tensor: str, why: str) -> StructureFault:
    prefix = model.component.prefix
    return StructureFault(
        facts.rule("missing-weight").finding("draft", prefix + module, tensor=prefix + tensor, why=why)
    )
