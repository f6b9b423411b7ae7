"""Embedding rows that were never trained, for tokens that the chat template or the config uses."""

from collections.abc import Iterator

from dtype_lint.collect.facts import Facts
from dtype_lint.judge.values.stored_values import decoded_with
from dtype_lint.knowledge.names import names
from dtype_lint.results.findings import Finding
from dtype_lint.util.text import counted, some
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight

_ROLES = ("bos_token", "eos_token")


def check(facts: Facts) -> Iterator[Finding]:
    for model in facts.models:
        for weight in token_embeddings(model):
            scan = facts.scans.get(weight)
            if scan and scan.values and scan.values.untrained_rows:
                yield from _findings(facts, model, weight, set(scan.values.untrained_rows))


def token_embeddings(model: Model) -> list[Weight]:
    """The largest tables of tokens. A smaller one is for another vocabulary, such as an audio codec's."""
    tables = [weight for weight in model.weights if len(weight.shape) == 2 and names().is_token_table(weight.module)]
    rows = max((weight.shape[0] for weight in tables), default=0)
    return [weight for weight in tables if weight.shape[0] == rows >= model.vocabulary.learnt]


def _findings(facts: Facts, model: Model, weight: Weight, untrained: set[int]) -> Iterator[Finding]:
    vocabulary = model.vocabulary
    untrained -= _padding_ids(model)
    texts = {id: text for text, id in vocabulary.added.items() if id in untrained and text}
    template = vocabulary.chat_template or ""
    by_role = {vocabulary.special_token(role) for role in _ROLES if role in template}
    written = {id for id, text in texts.items() if text in template or text in by_role}
    always = _text_of_every_chat(template) if written else ""
    by_role = {vocabulary.special_token(role) for role in _ROLES if role in always}
    in_chat = {id for id in written if texts[id] in always or texts[id] in by_role}
    optional = {id for id, text in texts.items() if names().is_optional_in_chat(text)}
    in_chat -= optional
    in_config = (untrained & _config_ids(model, *_ROLES, "decoder_start_token")) - optional - in_chat
    for outcome, ids in (("template", in_chat), ("config", in_config), ("optional", written - in_chat - in_config)):
        if ids:
            rule = facts.rule("untrained-token")
            yield rule.finding(
                outcome,
                weight.module,
                tensor=weight.tensor.name,
                derived_from=decoded_with(weight)[1:],
                channel=min(ids),
                count=len(ids),
                limit=rule.threshold("largest-value"),
                number=counted(len(ids), "token"),
                tokens=some([texts.get(id, f"id {id}") for id in sorted(ids)], 4),
                ids=some([str(id) for id in sorted(ids)], 12),
            )


def _config_ids(model: Model, *roles: str) -> set[int]:
    given = (config.get(f"{role}_id") for config in model.component.sub_configs() for role in roles)
    return {id for value in given for id in (value if isinstance(value, list) else [value]) if type(id) is int}


def _padding_ids(model: Model) -> set[int]:
    """torch keeps the padding token's row at zero on purpose."""
    named = model.vocabulary.added.get(model.vocabulary.special_token("pad_token") or "")
    return _config_ids(model, "pad_token") | (set() if named is None else {named})


def _text_of_every_chat(template: str) -> str:
    """The template without its comments and its branches for tools, images and the like. It is not run."""
    import jinja2

    pieces: list[str] = []
    # For each open `if`, whether its current branch is optional.
    branches: list[bool] = []
    statement: list[str] | None = None
    try:
        for _, kind, text in jinja2.Environment(autoescape=True).lex(template):
            if kind == "block_begin":
                statement = []
            elif statement is None:
                if kind != "comment" and not any(branches):
                    pieces.append(text)
            elif kind != "block_end":
                if kind != "whitespace":
                    statement.append(text)
            else:
                keyword, *rest = statement or [""]
                is_optional = "not" not in rest[:1] and any(map(names().is_optional_in_chat, rest))
                if keyword == "if":
                    branches.append(is_optional)
                elif keyword == "elif" and branches:
                    branches[-1] = is_optional
                elif keyword == "else" and branches:
                    branches[-1] = False
                elif keyword == "endif" and branches:
                    branches.pop()
                elif not any(branches):
                    pieces += rest
                statement = None
    except jinja2.TemplateSyntaxError:
        return template
    return " ".join(pieces)
