"""Values against a limit, as bars on a log scale. `chart_lines` draws one for a terminal, and a template for HTML."""

import math
import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from dtype_lint.numerics.formats import FP16
from dtype_lint.report.fold import fold_names
from dtype_lint.report.style import Style
from dtype_lint.results.findings import Finding, LayerPeak, Report
from dtype_lint.util.text import number

# As many bars as can be taken in at a glance.
_BARS = 16
_NAME_WIDTH = 36
# The dots of a range, as in {0..3}, do not divide a name.
_DOT_BETWEEN_PARTS = re.compile(r"(?<!\.)\.(?!\.)")


class Bar(Struct, frozen=True):
    name: str
    value: str
    # As a share of the axis, from 0 to 1.
    length: float
    is_over: bool


class Chart(Struct, frozen=True):
    bars: list[Bar]
    limit: str
    # As a share of the axis.
    limit_at: float
    # The power of ten at which the axis starts.
    lowest_power: int


def has_terminal_chart(report: Report) -> bool:
    is_measured = bool(report.layers) and report.layers[0].kind == "measured"
    return is_measured and (report.probe is not None or report.target == "fp16")


def layer_chart(layers: Sequence[LayerPeak], most: int = _BARS) -> Chart:
    """About `most` bars, each the largest of some neighbouring layers of one stack."""
    step = math.ceil(len(layers) / most)
    groups: list[list[LayerPeak]] = []
    for layer in layers:
        if groups and len(groups[-1]) < step and len(fold_names([groups[-1][0].name, layer.name])) == 1:
            groups[-1].append(layer)
        else:
            groups.append([layer])
    peaks = [(fold_names(layer.name for layer in group)[0], max(layer.peak for layer in group)) for group in groups]
    # Layers of different stacks cannot share a bar. If that leaves far too many bars, the shortest are left out.
    floor = sorted((peak for _, peak in peaks), reverse=True)[: 2 * most][-1]
    return _chart([(name, peak) for name, peak in peaks if peak >= floor][: 2 * most], FP16.max)


def channel_chart(finding: Finding) -> Chart | None:
    """Each bar is the largest of some neighbouring channels, and is named after the first of them."""
    profile = finding.profile
    if not (profile and profile.peaks and finding.limit):
        return None
    step = math.ceil(len(profile.peaks) / _BARS)
    prefix = "from " if step * profile.step > 1 else ""
    peaks = {
        f"{prefix}ch{first * profile.step}": max(profile.peaks[first : first + step], key=_nan_above_all)
        for first in range(0, len(profile.peaks), step)
    }
    return _chart(list(peaks.items()), finding.limit)


def _nan_above_all(value: float) -> tuple[bool, float]:
    return math.isnan(value), value


def _chart(values: Sequence[tuple[str, float]], limit: float) -> Chart:
    # The axis runs between whole powers of ten: up to five below the limit, and about four above it.
    at = math.log10(limit)
    logs = [math.log10(value) for _, value in values if 0 < value < math.inf]
    low = math.floor(max(min([*logs, at - 2]) - 0.2, at - 4))
    high = math.ceil(min(max([*logs, at + 0.1]), at + 4))

    def length(value: float) -> float:
        if math.isnan(value):
            return 1.0
        return min(max((math.log10(value) - low) / (high - low), 0.0), 1.0) if value > 0 else 0.0

    bars = [Bar(name, number(value), length(value), is_over=not value <= limit) for name, value in values]
    return Chart(bars, number(limit), length(limit), low)


def chart_lines(chart: Chart, style: Style) -> Iterator[str]:
    name_width = min(max(len(bar.name) for bar in chart.bars), _NAME_WIDTH)
    width = min(style.width, 100) - name_width - 14
    limit_at = int(chart.limit_at * width)
    for bar in chart.bars:
        length = int(bar.length * width)
        below = ("#" * min(length, limit_at)).ljust(limit_at)
        above = ("#" * max(length - limit_at, int(bar.is_over))).ljust(width - limit_at)
        above = style.paint(above, "error") if bar.is_over else above
        yield f"  {shorten(bar.name, name_width):<{name_width}} {below}|{above} {bar.value:>9}"


def shorten(name: str, width: int) -> str:
    """Leave whole parts out of a long name. Its start says which tower it is in, and its end which layer."""
    if len(name) <= width:
        return name
    name = name.removeprefix("model.")
    first, *others = _DOT_BETWEEN_PARTS.split(name)
    forms = [name, *(f"{first}...{'.'.join(others[start:])}" for start in range(1, len(others) - 1))]
    forms += [f"...{'.'.join(others[start:])}" for start in range(len(others))]
    return next((form for form in forms if len(form) <= width), f"...{name[3 - width :]}")
