"""What a row that fails or warns tells the card's reader to do.

A finding's own commands and code are never published, because they hold the author's paths and prompts.
"""

import re
import shlex
from collections.abc import Callable
from itertools import pairwise

from msgspec.structs import replace

from dtype_lint.card.local_paths import last_name
from dtype_lint.card.options import is_private, public_arguments
from dtype_lint.card.stamp import StatedOptions
from dtype_lint.checkpoint.source import local_path
from dtype_lint.report.brief import causes
from dtype_lint.report.markdown import escape
from dtype_lint.report.summary import CODE
from dtype_lint.results.findings import Report
from dtype_lint.results.repairs import Repair

_PLAIN_WORD = re.compile(r"\w[\w.+-]*")


def what_to_do(report: Report, options: StatedOptions, public: Callable[[str], str]) -> str:
    """Markdown for the best remedies of the worst finding. Empty if the row neither fails nor warns."""
    finding = next((finding for finding in report.findings if finding.severity != "note"), None)
    if finding is None or report.not_tried:
        return ""
    [cause], _ = causes([replace(finding, not_repairable=None)])
    sentences = []
    for line, following in pairwise([*cause.remedies, ""]):
        words = escape(public(line))
        if line.startswith(CODE):
            continue
        if finding.repair is not None and following.startswith(f"{CODE}dtype-lint fix "):
            sentences.append(_repairing(words, report, report.repairs[finding.repair], options))
        elif not following.startswith(CODE):
            sentences.append(words)
        elif not sentences:
            sentences.append(f"{words.removesuffix(':')} ... {_seeing_more(report, options)}")
    return " ".join(sentences) or _seeing_more(report, options)


def _repairing(words: str, report: Report, repair: Repair, options: StatedOptions) -> str:
    is_estimate = repair.kind == "estimate"
    # Only an estimate takes values from the reference.
    if any(is_private(name, options) for name in options if name != "reference" or is_estimate):
        return "The author can write a repaired copy with `dtype-lint fix` and the options below."
    # `fix` writes nothing inside its source.
    further = ["--output-dir", f"../repaired-{report.target}", *["--unsafe-fixes"] * is_estimate]
    return f"{words} {_command('fix', report, options, *further)}."


def _seeing_more(report: Report, options: StatedOptions) -> str:
    if any(is_private(name, options) for name in options):
        return "The author can see the details with `dtype-lint check`."
    return f"For the details: {_command('check', report, options)}."


def _command(verb: str, report: Report, options: StatedOptions, *further: str) -> str:
    """It names no repo, because a card travels with its folder, into a repo or a fork that is not known here."""
    words = ["dtype-lint", verb, _name_in_folder(report.source), "--target", report.target, *further]
    command = shlex.join([*words, *public_arguments(options)]).replace("|", "\\|")
    return f"`{command}` (run in the model's folder)"


def _name_in_folder(source: str) -> str:
    path, name = local_path(source), last_name(source)
    is_file = path.is_file() if path else name.endswith((".safetensors", ".json"))
    return name if is_file and _PLAIN_WORD.fullmatch(name) else "."
