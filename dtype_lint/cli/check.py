"""`dtype-lint check`."""

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

import typer

from dtype_lint import api
from dtype_lint.baseline import Baseline
from dtype_lint.cli import options as shared
from dtype_lint.cli.options import Many, configured, given, option
from dtype_lint.cli.terminal import EXIT_ERROR, EXIT_FINDINGS, emit, exit_on_errors, progress_bar, say, wants_colour
from dtype_lint.errors import UsageError
from dtype_lint.files import check_writable, write_atomically
from dtype_lint.findings import FailOn, Run
from dtype_lint.options import listed, listed_paths
from dtype_lint.report import FORMATS, render
from dtype_lint.report.style import Style
from dtype_lint.rulebook.load import load_rulebook
from dtype_lint.targets import TARGETS
from dtype_lint.text import counted, suggestion

T = TypeVar("T", bound=str)

# GitHub drops a step summary of more than 1 MiB.
_MAX_SUMMARY_BYTES = 900_000


def check(
    sources: Annotated[
        Many,
        typer.Argument(
            metavar="SOURCE...", help="Folder, .safetensors file, index, Hub repo id or URL.", show_default=False
        ),
    ] = None,
    target: Annotated[
        Many, option("--target", "-t", metavar="DTYPE", help=f"{', '.join(TARGETS)}. Default: what will run.")
    ] = None,
    revision: shared.Revision = None,
    gpu: Annotated[str | None, option(metavar="NAME", help='Such as t4, "RTX 4090", sm120 or mi300x.')] = None,
    engine: Annotated[str | None, option(metavar="NAME[@VERSION]", help="vllm, sglang or transformers.")] = None,
    kv_cache_dtype: Annotated[str | None, option(metavar="DTYPE", help="auto or fp8.")] = None,
    keep_fp32: Annotated[Many, option(metavar="GLOB", help="Modules that you run in fp32.")] = None,
    activation_amax: Annotated[Many, option(metavar="[GLOB=]N", help="How large real activations get.")] = None,
    probe: shared.Probe = None,
    prompt: shared.Prompt = None,
    prompts: shared.Prompts = None,
    image: shared.Image = None,
    include: Annotated[Many, option(metavar="GLOB", help="Read only these tensors.")] = None,
    exclude: Annotated[Many, option(metavar="GLOB", help="Do not read these tensors.")] = None,
    rules: shared.Rules = None,
    select: Annotated[Many, option(metavar="RULES", help="Report only these rules or prefixes.")] = None,
    extend_select: Annotated[Many, option(metavar="RULES", help="Report these as well.")] = None,
    ignore: Annotated[Many, option(metavar="RULES", help="Silence these rules or prefixes.")] = None,
    per_module_ignores: Annotated[Many, option(metavar="GLOB:RULES", help="Silence rules in some modules.")] = None,
    baseline: Annotated[str | None, option(metavar="FILE", help="Silence the findings in this baseline.")] = None,
    write_baseline: Annotated[Path | None, option(metavar="FILE", help="Accept today's findings, and exit 0.")] = None,
    output_format: Annotated[
        str | None, option(metavar="FORMAT", help=f"{', '.join(FORMATS)}.", envvar="DTYPE_LINT_OUTPUT_FORMAT")
    ] = None,
    output_file: Annotated[
        Path | None, option("--output-file", "-o", metavar="FILE", help="Write the report here.")
    ] = None,
    color: Annotated[str, option(metavar="WHEN", help="auto, always or never.")] = "auto",
    fail_on: Annotated[
        str | None, option(metavar="LEVEL", help="Exit 1 from error (default), warning or unproven.")
    ] = None,
    exit_zero: Annotated[bool, option("--exit-zero", help="Exit 0 whatever is found. Errors still exit 2.")] = False,
    jobs: shared.Jobs = None,
    config: shared.Config = None,
    isolated: shared.Isolated = False,
) -> None:
    """Check checkpoints against the dtypes that they will run in.

    Exits 0 when nothing reaches --fail-on, 1 when something does, and 2 when the check could not be done.
    """
    with exit_on_errors():
        settings = configured(config, isolated)
        _merge_selection(settings, select, extend_select, ignore, per_module_ignores)
        settings |= given(sources=sources, target=target, revision=revision, gpu=gpu, engine=engine, jobs=jobs)
        settings |= given(kv_cache_dtype=kv_cache_dtype, keep_fp32=keep_fp32, activation_amax=activation_amax)
        settings |= given(probe=probe, prompt=prompt, prompts=prompts, image=image, include=include, exclude=exclude)
        settings |= given(rules=rules, baseline=baseline, output_format=output_format, fail_on=fail_on)
        format = _choice("--output-format", settings.pop("output_format", "full"), FORMATS)
        threshold: FailOn = _choice("--fail-on", settings.pop("fail_on", "error"), get_args(FailOn))
        colour = wants_colour(_choice("--color", color, ("auto", "always", "never")), to_file=bool(output_file))
        lenient = settings.pop("exit_zero", False) or exit_zero or bool(write_baseline)
        for path in filter(None, (output_file, write_baseline)):
            check_writable(path)
        if write_baseline:
            settings.pop("baseline", None)

        names, targets = listed(settings.pop("sources", ".")), settings.pop("target", ())
        run = api.check_all(names, targets, progress=progress_bar, **settings)

        width = min(shutil.get_terminal_size().columns, 100) if sys.stdout.isatty() and not output_file else 80
        style = Style(load_rulebook(listed_paths(settings.get("rules"))), threshold, colour, max(width, 60))
        for failure in run.errors:
            say(f"error: {failure.message}")
        _publish(run, format, style, output_file)
        if run.errors:
            raise typer.Exit(EXIT_ERROR)
        if write_baseline:
            accepted = Baseline.of(run.reports)
            accepted.write(write_baseline)
            say(f"Wrote {counted(sum(map(len, accepted.sources.values())), 'finding')} to {write_baseline}")
        if not lenient and any(report.fails(threshold) for report in run.reports):
            raise typer.Exit(EXIT_FINDINGS)


def _choice(name: str, value: str, choices: Sequence[T]) -> T:
    for choice in choices:
        if choice == value.lower():
            return choice
    raise UsageError(f"unknown {name} {value!r}.{suggestion(value, choices)} Choose from {', '.join(choices)}.")


def _merge_selection(settings: dict[str, Any], select: Many, extend: Many, ignore: Many, per_module: Many) -> None:
    """As in ruff: --select starts afresh, and the others add to the config."""
    if select:
        settings.update(select=select, extend_select=[], ignore=[])
    for key, added in (("extend_select", extend), ("ignore", ignore)):
        settings[key] = listed(settings.get(key)) + listed(added)
    table = settings.setdefault("per_module_ignores", {})
    for entry in per_module or ():
        glob, _, rules = entry.rpartition(":")
        if not glob or not rules:
            raise UsageError(f"--per-module-ignores takes GLOB:RULES, not {entry!r}")
        table[glob] = [*listed(table.get(glob)), rules]


def _publish(run: Run, format: str, style: Style, output_file: Path | None) -> None:
    # With nothing checked, the error is the whole message, and an earlier report is worth more than an empty one.
    if not run.reports and (len(run.errors) == 1 and format != "github"):
        return
    text = render(format, run, style)
    if output_file:
        write_atomically(output_file, text.encode(errors="backslashreplace"))
    else:
        emit(text)
    if format == "github" and (summary := os.environ.get("GITHUB_STEP_SUMMARY")):
        page = render("markdown", run, style).encode()
        if len(page) > _MAX_SUMMARY_BYTES:
            page = page[:_MAX_SUMMARY_BYTES].rpartition(b"\n")[0] + b"\n\nThe rest does not fit in a step summary.\n"
        with Path(summary).open("ab") as file:
            file.write(b"\n" + page)
