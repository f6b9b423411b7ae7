"""The HTML report's grid of errors against the reference, by layer and projection."""

import math

from msgspec import Struct

from dtype_lint.results.findings import ModuleError, Report
from dtype_lint.util.text import natural_key, printable

_MAX_ROWS = 40
# As many numbers of layers as fit side by side on a phone.
_MAX_TICKS = 10


class Cell(Struct, frozen=True):
    title: str
    opacity: float
    is_flagged: bool


class ErrorGrid(Struct, frozen=True):
    stack: str
    caption: str
    # For each projection, a cell for each layer. None where the weight is absent or equals the reference's.
    rows: dict[str, list[Cell | None]]
    # For each layer, its number if there is room for it.
    ticks: list[str]


def error_grids(report: Report) -> list[ErrorGrid]:
    """One for each stack of layers."""
    if not (report.reference and report.reference.weights):
        return []
    stacks: dict[str, dict[tuple[str, str], ModuleError]] = {}
    for weight in sorted(report.reference.weights.modules, key=_size):
        if weight.layer and weight.projection:
            # The worst expert comes last, and stands for all of them.
            stack, _, number = weight.layer.rpartition(".")
            stacks.setdefault(stack, {})[number, weight.projection] = weight
    # Other findings in a module, such as one about its input scale, say nothing about the error of its weight.
    findings = (finding for leader in report.findings for finding in leader.with_folded())
    flagged = {
        finding.module for finding in findings if finding.rule == "weight-differs" and finding.severity != "note"
    }
    return [_grid(stack, stacks[stack], flagged) for stack in sorted(stacks)]


def _size(weight: ModuleError) -> float:
    return math.inf if math.isnan(weight.error) else weight.error


def _grid(stack: str, errors: dict[tuple[str, str], ModuleError], flagged: set[str]) -> ErrorGrid:
    layers = sorted({layer for layer, _ in errors}, key=natural_key)
    projections = sorted({projection for _, projection in errors})
    is_flagged = {place: weight.module.partition("[")[0] in flagged for place, weight in errors.items()}
    # A damaged weight is left out of the scale, or its error would make all the others look alike.
    usual = [weight.error for place, weight in errors.items() if not is_flagged[place] and math.isfinite(weight.error)]
    darkest = max(usual, default=0.0)

    def cell(place: tuple[str, str]) -> Cell | None:
        if (weight := errors.get(place)) is None:
            return None
        share = 1.0 if is_flagged[place] or not darkest else min(_size(weight) / darkest, 1.0)
        return Cell(f"{printable(weight.module)}: {weight.error:.1%}", round(0.1 + 0.9 * share, 2), is_flagged[place])

    sentences = ["Layers run from left to right."]
    if usual:
        sentences.append(f"Blue is an error from {min(usual):.1%} up to {darkest:.1%}, where it is strongest.")
    if any(is_flagged.values()):
        sentences.append("Red, with a dot, is a weight that differs by more than quantizing explains.")
    if any("experts" in weight.module for weight in errors.values()):
        sentences.append("The worst expert stands for all of them.")
    if len(projections) > _MAX_ROWS:
        sentences.append(f"Only {_MAX_ROWS} of {len(projections):,} projections are shown.")
    step = math.ceil(len(layers) / _MAX_TICKS)
    return ErrorGrid(
        printable(stack),
        " ".join(sentences),
        {printable(name): [cell((layer, name)) for layer in layers] for name in projections[:_MAX_ROWS]},
        ["" if index % step else printable(layer) for index, layer in enumerate(layers)],
    )
