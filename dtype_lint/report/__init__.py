"""One file for each output format. Each turns a Run into text and prints nothing."""

from collections.abc import Callable
from importlib import import_module

from dtype_lint.report.style import Style
from dtype_lint.results.findings import Run

# The longer of two endings that overlap comes first.
_ENDINGS = {
    ".sarif.json": "sarif",
    ".sarif": "sarif",
    ".json": "json",
    ".xml": "junit",
    ".md": "markdown",
    ".markdown": "markdown",
    ".html": "html",
    ".htm": "html",
}


def format_of(file_name: str) -> str | None:
    """The format that a file's ending stands for."""
    return next((format for ending, format in _ENDINGS.items() if file_name.lower().endswith(ending)), None)


def render(format: str, run: Run, style: Style) -> str:
    renderer: Callable[[Run, Style], str] = import_module(f"{__name__}.{format}").render
    return renderer(run, style)
