"""One file for each output format. Each turns a Run into text and prints nothing."""

from collections.abc import Callable
from importlib import import_module

from dtype_lint.report.style import Style
from dtype_lint.results.findings import Run


def render(format: str, run: Run, style: Style) -> str:
    renderer: Callable[[Run, Style], str] = import_module(f"{__name__}.{format}").render
    return renderer(run, style)
