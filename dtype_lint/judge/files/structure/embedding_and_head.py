"""The token embedding and the head, against the config and the tokenizer."""

from collections.abc import Iterator

from dtype_lint.judge.files.structure.draft_models import is_draft_model
from dtype_lint.judge.files.structure.fault import HeaderFacts, StructureFault, wrong_shape
from dtype_lint.judge.files.structure.layer_counts import positive_int
from dtype_lint.judge.files.structure.outline import Outline, known_shape
from dtype_lint.knowledge.anatomy import anatomy, ends_in, has_part
from dtype_lint.weights.ends import Ends, is_tied, text_config
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight

# What the embedding is called in a model whose layers have this name.
_EMBEDDING_BESIDE = {"h": "wte", "block": "shared", "layer": "embeddings.word_embeddings"}
# Why a missing head may be intended.
MAY_BE_BASE_MODEL = "base and embedding models are sometimes published under the name of a class with a head"


def check(facts: HeaderFacts, outline: Outline, ends: Ends, has_own_code: bool) -> Iterator[StructureFault]:
    model = outline.model
    size = positive_int(text_config(model.component).get("vocab_size"))
    if is_draft_model(model):
        return
    yield from _differing_head(facts, model)
    if size:
        yield from _absent(facts, outline, ends, size)
        yield from _rows(facts, model, ends, size, has_own_code)
        yield from _width(facts, model, ends)


def class_with_head(model: Model) -> str | None:
    return class_named(model, anatomy().classes_with_head)


def class_named(model: Model, patterns: list[str]) -> str | None:
    classes = model.component.config.get("architectures")
    given = map(str, classes) if isinstance(classes, list) else ()
    return next((name for name in given if ends_in(name[:200], patterns)), None)


def _absent(facts: HeaderFacts, outline: Outline, ends: Ends, size: int) -> Iterator[StructureFault]:
    model, rule = outline.model, facts.rule("missing-weight")
    class_name, tied = class_with_head(model), is_tied(model.component)
    if (ends.embeddings and ends.heads) or not outline.stacks:
        return
    named = {*ends.embeddings, *ends.heads}
    unrouted = (weight for weight in model.weights if not weight.place.is_routed)
    if any(_may_span_vocabulary(weight, size) for weight in unrouted if weight not in named):
        return
    if ends.embeddings:
        # Saved from the base class, the names have no prefix. Embedding models are published like that.
        is_base_model = "." not in model.local(ends.embeddings[0].module) and "shared" not in ends.embeddings[0].module
        if class_name and tied is False and not model.component.is_for_embeddings:
            head = model.component.prefix + _head_name(model.local(ends.embeddings[0].module))
            is_stated = any("tie_word_embeddings" in config for config in model.component.sub_configs())
            untied = (
                "sets tie_word_embeddings to false"
                if is_stated
                else "omits tie_word_embeddings, which is false by default for this model type"
            )
            finding = rule.finding("head", head, tensor=f"{head}.weight", architecture=class_name, untied=untied)
            yield StructureFault(finding).doubted(MAY_BE_BASE_MODEL if is_base_model else None)
    elif (class_name and (tied is False or not ends.heads)) or (_reads_only_text(model) and not ends.heads):
        module = _embedding_name(outline)
        yield StructureFault(rule.finding("embedding", module, tensor=f"{module}.weight", size=size))


def _reads_only_text(model: Model) -> bool:
    """A model for sound or images starts with a convolution, and may have a tokenizer that it never uses."""
    return bool(model.vocabulary.learnt) and not any(len(weight.shape) > 2 for weight in model.weights)


def _may_span_vocabulary(weight: Weight, size: int) -> bool:
    """Whether it may be an embedding or a head under a name that we do not know."""
    if weight.place.layer is not None and not ends_in(weight.place.stack, [r"\w*(head|embed)\w*"]):
        return False
    shape = weight.tensor.shape if weight.skip_reason else weight.shape
    is_named_so = "lm_head" in weight.module or has_part(weight.place.parent.role, anatomy().token_embeddings)
    return len(shape) > 1 and (size <= shape[0] < 2 * size or size in shape or is_named_so)


def _head_name(embedding: str) -> str:
    if embedding.endswith("embed_in"):
        return "embed_out"
    return "language_model.lm_head" if embedding.startswith("language_model.model.") else "lm_head"


def _embedding_name(outline: Outline) -> str:
    """A best guess, from the name of the largest stack."""
    prefix = outline.model.component.prefix
    *outer, leaf = outline.model.local(max(outline.stacks, key=lambda stack: stack.nbytes).name).split(".")
    if leaf in ("block", "layer"):
        outer = outer[:-1]
    usual = "embed_in" if outer == ["gpt_neox"] else _EMBEDDING_BESIDE.get(leaf, "embed_tokens")
    return prefix + ".".join([*outer, usual])


def _rows(facts: HeaderFacts, model: Model, ends: Ends, size: int, has_own_code: bool) -> Iterator[StructureFault]:
    settings = [item for config in model.component.sub_configs() for item in config.items()]
    sizes = {positive_int(value) for key, value in settings if ends_in(key, anatomy().vocabulary_sizes)}
    may_be_padded = (
        has_own_code
        or any(value and ends_in(key, anatomy().vocabulary_padding) for key, value in settings)
        or not set(model.component.model_types()).isdisjoint(anatomy().padding_model_types)
    )
    heads = [head for head in ends.heads if ends.embeddings and head.shape[1:] == ends.embeddings[0].shape[1:]]
    wrong = [
        weight
        for weight in (*ends.embeddings[:1], *heads[:1])
        if known_shape(weight) and weight.shape[0] not in sizes and not (may_be_padded and weight.shape[0] > size)
    ]
    if wrong:
        first, *others = wrong
        finding = facts.rule("shape-mismatch").finding(
            "vocabulary",
            first.module,
            tensor=first.key,
            rows=first.shape[0],
            size=size,
            also="".join(f" {other.name} has {other.shape[0]}." for other in others),
        )
        yield StructureFault(finding, [weight.module for weight in (*others, *ends.embeddings)])


def _width(facts: HeaderFacts, model: Model, ends: Ends) -> Iterator[StructureFault]:
    config = text_config(model.component)
    key = next((key for key in anatomy().embedding_widths if positive_int(config.get(key))), None)
    if key is None or not ends.embeddings:
        return
    # A head of several modules can change the width before its last one.
    heads = [head for head in ends.heads if head.place.leaf != "decoder"]
    for weight in (*ends.embeddings[:1], *heads[:1]):
        # Some models have a narrower embedding or head, under a key of their own.
        given = (
            value for section in model.component.sub_configs() for name, value in section.items() if _is_width(name)
        )
        if known_shape(weight) and weight.shape[1] not in given:
            yield StructureFault(
                wrong_shape(facts, "config", weight, [weight.shape[0], config[key]], keys=key, also="")
            )
            return


def _is_width(key: str) -> bool:
    return key in anatomy().embedding_widths or "emb" in key.replace("position_emb", "") or "hidden_size" in key


def _differing_head(facts: HeaderFacts, model: Model) -> Iterator[StructureFault]:
    if tied := facts.tied_heads.get(model):
        rule = facts.rule("tied-head-differs")
        is_rounded = any(
            weight.scheme or weight.tensor.dtype.startswith("F8") for weight in (tied.head, tied.embedding)
        )
        limit = rule.threshold("quantized-difference" if is_rounded else "difference")
        if tied.difference > limit:
            yield StructureFault(
                rule.finding(
                    "differs",
                    tied.head.module,
                    tensor=tied.head.key,
                    value=tied.difference,
                    limit=limit,
                    embedding=tied.embedding.module,
                    difference=f"{tied.difference:.0%}",
                )
            )
