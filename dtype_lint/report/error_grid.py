"""The HTML report's grid of errors against the reference, by layer and projection."""

from dataclasses import dataclass

from dtype_lint.report.chart import shorten
from dtype_lint.results.findings import ModuleError, Report
from dtype_lint.util.text import natural_key, printable

_WIDTH, _LEFT, _ROW_HEIGHT, _MAX_CELL_WIDTH = 860, 220, 22, 60
_MAX_ROWS, _MAX_LABEL = 40, 32
_LABEL_PITCH = 26


@dataclass(frozen=True)
class Cell:
    x: float
    y: int
    title: str
    opacity: float
    is_flagged: bool


@dataclass(frozen=True)
class ErrorGrid:
    caption: str
    cells: list[Cell]
    cell_width: float
    # The labels of the rows and of the columns, each with its position.
    projections: list[tuple[str, int]]
    layers: list[tuple[str, float]]
    height: int
    width: int = _WIDTH
    left: int = _LEFT
    row_height: int = _ROW_HEIGHT


def error_grids(report: Report) -> list[ErrorGrid]:
    """One for each stack of layers."""
    if not (report.reference and report.reference.weights):
        return []
    stacks: dict[str, dict[tuple[str, str], ModuleError]] = {}
    for weight in sorted(report.reference.weights.modules, key=lambda weight: weight.error):
        if weight.layer and weight.projection:
            # The worst expert comes last, and stands for all of them.
            stack, _, number = weight.layer.rpartition(".")
            stacks.setdefault(stack, {})[number, weight.projection] = weight
    findings = (finding for leader in report.findings for finding in leader.with_folded())
    flagged = {finding.module for finding in findings if finding.severity != "note"}
    return [_grid(stack, stacks[stack], flagged) for stack in sorted(stacks)]


def _grid(stack: str, errors: dict[tuple[str, str], ModuleError], flagged: set[str]) -> ErrorGrid:
    layers = sorted({layer for layer, _ in errors}, key=natural_key)
    projections = sorted({projection for _, projection in errors})[:_MAX_ROWS]
    pitch = min((_WIDTH - _LEFT) / len(layers), _MAX_CELL_WIDTH)
    lefts = {layer: round(_LEFT + index * pitch, 1) for index, layer in enumerate(layers)}
    tops = {projection: index * _ROW_HEIGHT for index, projection in enumerate(projections)}
    worst = max(weight.error for weight in errors.values())
    cells = [
        Cell(
            lefts[layer],
            tops[projection],
            f"{printable(weight.module)}: {weight.error:.1%}",
            round(0.1 + 0.9 * weight.error / (worst or 1), 2),
            weight.module.partition("[")[0] in flagged,
        )
        for (layer, projection), weight in errors.items()
        if projection in tops
    ]
    return ErrorGrid(
        f"The layers of {printable(stack) or 'the model'}, from left to right. The strongest colour is an error of "
        f"{worst:.1%}, and red marks a module with a finding. Where there are experts, the worst one is shown.",
        cells,
        round(pitch * 0.92, 1),
        [(shorten(printable(name), _MAX_LABEL), top) for name, top in tops.items()],
        [(printable(layer), lefts[layer] + pitch / 2) for layer in layers[:: int(_LABEL_PITCH // pitch) + 1]],
        (len(projections) + 1) * _ROW_HEIGHT,
    )
