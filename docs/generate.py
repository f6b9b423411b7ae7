"""Write the files that are derived from the code and the rules: `make docs`. A test checks that they are current."""

import re
from pathlib import Path

from dtype_lint.flow.ops import OPS, Embedding, Image, Latents, Picture, Sound
from dtype_lint.flow.pattern.blocks import shipped_block, shipped_block_names
from dtype_lint.flow.pattern.step import walk
from dtype_lint.knowledge.names import names
from dtype_lint.report.json import dumps
from dtype_lint.report.markdown import escape, table
from dtype_lint.report.rule_text import KINDS, facts
from dtype_lint.report.schemas import report_schema, rules_schema
from dtype_lint.rulebook.load import Rulebook
from dtype_lint.weights.tools import TOOLS

ROOT = Path(__file__).parent.parent
INPUTS = {Image: "Images", Picture: "Images", Latents: "The encoder's latents", Sound: "Sounds", Embedding: "Text"}
INTRODUCTION = """\
# Rules

Generated from `rules/` by `make docs`. `dtype-lint explain RULE` prints the same text. Checks make the findings,
patterns say where to bound a model's arithmetic, and advisories pass on what others have reported."""


def rule_reference():
    blocks = [INTRODUCTION]
    for kind, heading in KINDS.items():
        blocks.append(f"## {heading}")
        for rule in (rule for rule in Rulebook().all().values() if isinstance(rule, kind)):
            paragraphs = [f"{rule.summary}.", *rule.explanation.strip().split("\n\n")]
            details = (f"- {label}: {text if label == 'Sources' else escape(text)}" for label, text in facts(rule))
            blocks += [
                f"### {rule.id}",
                *("\n".join(map(escape, text.splitlines())) for text in paragraphs),
                "\n".join(details),
            ]
    return "\n\n".join(blocks) + "\n"


def families_table():
    def runs_on(pattern):
        kinds = {type(step) for step, _ in walk(pattern.flow, branches=True)}
        return next((name for kind, name in INPUTS.items() if pattern.exact and kind in kinds), "Nothing")

    def model_type(name):
        return f"`{name}`" + ("†" if name in names().published_with_code else "")

    rows = (
        (
            f"[{pattern.id}](rules.md#{pattern.id})",
            escape(pattern.summary),
            ", ".join(map(model_type, pattern.model_types)) or "Any whose tensor names match",
            (pattern.part.replace("the", "The", 1) or "The whole model") if pattern.exact else "A few steps",
            runs_on(pattern),
        )
        for pattern in Rulebook().patterns
    )
    return "\n".join(table(["Pattern", "Models", "`model_type`", "Covers", "Runs on"], rows))


def layouts_table():
    writers = {}
    for tool in TOOLS:
        for layout in tool.layouts:
            writers.setdefault(layout, []).append(f"`{tool.method}`")
    rows = (
        (
            layout.title,
            ", ".join(sorted(methods)),
            "Yes" if "input_scale" in layout.other_roles else "It has none",
            "Yes" if layout.is_rescalable else "No",
        )
        for layout, methods in sorted(writers.items(), key=lambda entry: entry[0].title)
    )
    return "\n".join(table(["Layout", "Methods", "Input scale is tested", "`fix` can rescale it"], rows))


def ops_table():
    def cell(docstring):
        return re.sub(r"([|*])", r"\\\1", " ".join(docstring.split()))

    rows = ((f"`{name}`", cell(kind.__doc__), cell(kind.bound.__doc__)) for name, kind in sorted(OPS.items()))
    return "\n".join(table(["Op", "Value and options", "Bound on each channel"], rows))


def blocks_table():
    rows = (
        (f"[`{name}`](../rules/blocks/{name}.yaml)", escape(shipped_block(name).summary))
        for name in shipped_block_names()
    )
    return "\n".join(table(["Block", "Steps"], rows))


def with_regions(page, **regions):
    """A written page, with new text between each `<!-- generated: NAME -->` and the next `<!-- end generated -->`."""
    text = (ROOT / page).read_text()
    for name, content in regions.items():
        start, end = f"<!-- generated: {name} -->", "<!-- end generated -->"
        region = re.search(f"{start}(.*?){end}", text, re.DOTALL)
        if region is None:
            raise ValueError(f"{page} needs the lines {start} and {end}")
        text = f"{text[: region.start(1)]}\n\n{content}\n\n{text[region.end(1) :]}"
    return text


def generated_files():
    return {
        "docs/models.md": with_regions("docs/models.md", families=families_table()),
        "docs/quantized.md": with_regions("docs/quantized.md", layouts=layouts_table()),
        "docs/rules.md": rule_reference(),
        "docs/writing-rules.md": with_regions("docs/writing-rules.md", ops=ops_table(), blocks=blocks_table()),
        "schemas/report.schema.json": dumps(report_schema()),
        "schemas/rules.schema.json": dumps(rules_schema()),
    }


if __name__ == "__main__":
    for name, text in generated_files().items():
        (ROOT / name).write_text(text)
