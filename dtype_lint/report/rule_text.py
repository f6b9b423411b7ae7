"""Rules as people read them: for `rules`, `explain` and the generated reference."""

import re
import textwrap
from collections.abc import Iterator
from string import Formatter

from dtype_lint.flow.pattern.schema import Pattern
from dtype_lint.results.findings import SEVERITIES
from dtype_lint.rulebook.load import Rulebook
from dtype_lint.rulebook.schema import Advisory, Check, Rule
from dtype_lint.util.text import engine_versions, number, printable

KINDS: dict[type, str] = {Check: "Checks", Pattern: "Patterns", Advisory: "Advisories"}


def facts(rule: Rule) -> Iterator[tuple[str, str]]:
    if isinstance(rule, Check):
        outcomes = rule.outcomes.values()
        severities = {outcome.severity for outcome in outcomes}
        yield "Severity", ", ".join(level for level in SEVERITIES if level in severities)
        yield "Evidence", ", ".join(dict.fromkeys(outcome.evidence or rule.evidence for outcome in outcomes))
        if effect := _general_part(rule.effect):
            yield "Effect", effect
        for name, threshold in rule.thresholds.items():
            yield f"Threshold {name} = {number(threshold.value)}", threshold.reason
        return
    if isinstance(rule, Pattern):
        yield "Model types", ", ".join(rule.model_types) or "any whose tensor names match"
        if rule.fixed_in:
            yield "Fixed in", engine_versions(rule.fixed_in)
    else:
        when = rule.when
        conditions = (
            ", ".join(when.model_types),
            ", ".join(f"{key} {values[0]}" for key, values in when.config.items() if values),
            when.scheme,
            when.dtype,
            "mixture-of-experts models" if when.experts else "",
            {True: "with input scales", False: "without input scales", None: ""}[when.input_scales],
            " or ".join(when.gpus),
            engine_versions(when.engines),
            f"not with {' or '.join(when.except_engines)}" if when.except_engines else "",
            when.method,
            "eager attention" if when.eager_attention else "",
            "an FP8 KV cache" if when.fp8_cache else "",
            "F32 tensors at misaligned positions in their file" if when.misaligned_f32 else "",
            when.only_with,
        )
        yield "Applies to", "; ".join(filter(None, conditions))
        yield "Effect", rule.effect
        yield "Remedy", " ".join(rule.remedy_with("bf16 (or fp32, on a GPU with no bf16)").split())
    if rule.sources:
        yield "Sources", " ".join(rule.sources)


def _general_part(template: str) -> str:
    """The sentences of a template that need no facts from a finding."""
    sentences = re.split(r"(?<=\.)(?:\s+|(?=\{))", template.strip())
    whole = (text for text in sentences if all(field is None for _, field, _, _ in Formatter().parse(text)))
    return " ".join(text.format() for text in whole).strip()


def _fill(text: str, first: str = "", rest: str = "") -> str:
    line = printable(" ".join(text.split()))
    wrapped = textwrap.fill(
        line, 80, initial_indent=first, subsequent_indent=rest, break_long_words=False, break_on_hyphens=False
    )
    return wrapped or first.rstrip()


def listing(book: Rulebook) -> str:
    rules = book.all().values()
    width = max(len(rule.id) for rule in rules) + 4
    blocks = (
        "\n".join(
            [
                heading,
                *(
                    _fill(rule.summary, f"  {rule.id}".ljust(width), " " * width)
                    for rule in rules
                    if isinstance(rule, kind)
                ),
            ]
        )
        for kind, heading in KINDS.items()
    )
    return "\n\n".join(blocks) + "\n"


def explanation(rule: Rule) -> str:
    paragraphs = [f"{rule.id}: {rule.summary}".rstrip(": "), *filter(None, rule.explanation.split("\n\n"))]
    details = "\n".join(_fill(f"{label}: {text}", rest="  ") for label, text in facts(rule))
    return "\n\n".join([*map(_fill, paragraphs), details]) + "\n"
