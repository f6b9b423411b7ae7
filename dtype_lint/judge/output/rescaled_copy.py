"""A copy that `fix` rescaled for fp16, served in a dtype that cannot hold its gains."""

from collections.abc import Iterator

from dtype_lint.checkpoint.fix_record import rescales_of
from dtype_lint.collect.facts import Facts
from dtype_lint.numerics.targets import BF16
from dtype_lint.results.findings import Finding
from dtype_lint.results.repairs import Multiply


def check(facts: Facts) -> Iterator[Finding]:
    if facts.target != BF16:
        return
    for model in facts.models:
        edits = (edit for repair in rescales_of(model.component) for edit in repair.edits)
        gains = [edit for edit in edits if isinstance(edit, Multiply) and edit.offset and 0 < edit.factor < 1]
        if gains:
            yield facts.rule("rescaled-for-fp16").finding(
                "gains",
                model.component.prefix.rstrip("/"),
                count=len(gains),
                divisor=f"{1 / min(gain.factor for gain in gains):,.0f}",
                gain=gains[0].tensor,
            )
