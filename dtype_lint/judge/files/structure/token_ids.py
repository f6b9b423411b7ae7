"""Tokens whose ids are past the last row of the embedding."""

from collections.abc import Iterator

from dtype_lint.checkpoint.vocabulary import Vocabulary
from dtype_lint.judge.files.structure.fault import HeaderFacts
from dtype_lint.judge.files.structure.layer_counts import positive_int
from dtype_lint.judge.files.structure.outline import known_shape
from dtype_lint.knowledge.anatomy import anatomy
from dtype_lint.results.findings import Finding
from dtype_lint.util.text import some
from dtype_lint.weights.ends import Ends, text_config
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight


def check(facts: HeaderFacts, model: Model, ends: Ends, has_own_code: bool) -> Iterator[Finding]:
    if ends.embeddings and all(map(known_shape, ends.embeddings)):
        yield from _tokens(facts, model.vocabulary, ends.embeddings[0])
        yield from _config_ids(facts, model, ends.embeddings[0], has_own_code)
        yield from _end_ids(facts, model, ends.embeddings[0])


def _end_ids(facts: HeaderFacts, model: Model, embedding: Weight) -> Iterator[Finding]:
    stated, rows = model.component.generation.get("eos_token_id"), embedding.shape[0]
    ids = [id for id in (stated if isinstance(stated, list) else [stated]) if type(id) is int]
    # transformers copies the config's id into this file, and `_config_ids` has reported that one.
    is_copy = stated == positive_int(text_config(model.component).get("eos_token_id"))
    if ids and min(ids) >= rows and model.vocabulary.learnt and not is_copy:
        yield facts.rule("tokenizer-mismatch").finding(
            "end-id", embedding.module, tensor=embedding.key, subject="eos_token_id", id=min(ids), rows=rows
        )


def _config_ids(facts: HeaderFacts, model: Model, embedding: Weight, has_own_code: bool) -> Iterator[Finding]:
    config, rows = text_config(model.component), embedding.shape[0]
    has_padding_row = config.get("model_type") in anatomy().padding_index_model_types and not has_own_code
    for key in ("pad_token_id", "eos_token_id", "bos_token_id"):
        id = positive_int(config.get(key))
        stops_loading = key == "pad_token_id" and has_padding_row
        # Small test models have no tokenizer, and keep the default ids of the full-size model.
        if id and id >= rows and (stops_loading or model.vocabulary.learnt):
            outcome = "padding-id" if stops_loading else "config-id"
            yield facts.rule("tokenizer-mismatch").finding(
                outcome, embedding.module, tensor=embedding.key, key=key, id=id, rows=rows
            )
            return


def _tokens(facts: HeaderFacts, vocabulary: Vocabulary, embedding: Weight) -> Iterator[Finding]:
    rows = embedding.shape[0]
    added = sorted((token for token, id in vocabulary.added.items() if id >= rows), key=vocabulary.added.__getitem__)
    # A special token can be listed among the learnt ones too, as BART's <mask> is.
    ordinary = vocabulary.learnt - rows - sum(vocabulary.added[token] < vocabulary.learnt for token in added)
    special = {vocabulary.special_token(role) for role in ("bos_token", "eos_token")}
    used = [token for token in added if token in special]
    # A template's branches for images or tools may never be taken, and padding is only for batches.
    optional = [
        token
        for token in added
        if token == vocabulary.special_token("pad_token") or token in (vocabulary.chat_template or "")
    ]
    tokens: list[str]
    if ordinary > 0:
        outcome, tokens = "learnt", []
    elif used:
        outcome, tokens = "special", used
    elif optional:
        outcome, tokens = "sometimes-used", optional
    elif added:
        outcome, tokens = "unused", added
    else:
        return
    yield facts.rule("tokenizer-mismatch").finding(
        outcome,
        embedding.module,
        tensor=embedding.key,
        count=len(tokens) or ordinary,
        rows=rows,
        learnt=vocabulary.learnt,
        tokens=some([f"{token[:60]} (id {vocabulary.added[token]})" for token in tokens]),
    )
