"""Find the Inf and NaN that a checkpoint will produce in a narrower dtype, before it ships."""

from importlib import import_module
from typing import TYPE_CHECKING

from dtype_lint.errors import DtypeLintError, RuleError, SourceError, UsageError
from dtype_lint.version import __version__

if TYPE_CHECKING:
    from dtype_lint.api import IncompleteCheckError, check, check_all, fix, render
    from dtype_lint.results.findings import Coverage, Finding, Report, Run
    from dtype_lint.results.fix import FixResult
    from dtype_lint.results.repairs import Repair
    from dtype_lint.settings.options import Options
else:
    # These are imported on first use, so that the command can answer Ctrl-C before the slow imports begin.
    _HOMES = {
        **dict.fromkeys(("IncompleteCheckError", "check", "check_all", "fix", "render"), "api"),
        **dict.fromkeys(("Coverage", "Finding", "Report", "Run"), "results.findings"),
        "FixResult": "results.fix",
        "Repair": "results.repairs",
        "Options": "settings.options",
    }

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__():
        return sorted({*globals(), *_HOMES})


__all__ = [
    "Coverage",
    "DtypeLintError",
    "Finding",
    "FixResult",
    "IncompleteCheckError",
    "Options",
    "Repair",
    "Report",
    "RuleError",
    "Run",
    "SourceError",
    "UsageError",
    "__version__",
    "check",
    "check_all",
    "fix",
    "render",
]
