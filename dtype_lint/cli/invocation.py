"""What one run of `check` or `fix` is asked to do: its flags, and the config where no flag overrides it."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast, get_args

from typer import Exit

from dtype_lint.checkpoint.source import is_on_other_server
from dtype_lint.cli.options import chosen_config
from dtype_lint.cli.terminal import EXIT_FINDINGS, progress_bar, say
from dtype_lint.errors import UsageError
from dtype_lint.results.findings import FailOn
from dtype_lint.settings.config import load_config
from dtype_lint.settings.options import OPTIONS, OUTPUT_FORMATS, Options, any_on_hub, comma_listed, listed
from dtype_lint.util.urls import without_secrets
from dtype_lint.util.validation import choice

_LOOPBACK = re.compile(r"(\w+://)?(localhost|127\.0\.0\.1|\[::1\]):\d+")


@dataclass(frozen=True, kw_only=True)
class Invocation:
    config: Path | None
    # The names of the options that came from the command line, and not from the config.
    flag_names: frozenset[str]
    # Those that the Python functions take too.
    options: Options
    sources: list[str]
    targets: list[str]
    output_format: str
    fail_on: FailOn
    exit_zero: bool
    # Only `fix` uses the rest.
    output_dir: str | None
    unsafe_fixes: bool
    dry_run: bool

    def exit_on_findings(self, *, fails: bool) -> None:
        if fails and not self.exit_zero:
            raise Exit(EXIT_FINDINGS)
        if fails and "exit_zero" not in self.flag_names:
            say(f"The exit code is 0 only because {self.config} sets exit-zero. With --no-exit-zero it is 1.")


def read_invocation(flags: Mapping[str, Any], config_flag: list[str] | None, *, isolated: bool) -> Invocation:
    config = chosen_config(config_flag, isolated=isolated)
    from_config = load_config(config) if config else {}
    if config and not config_flag:
        _refuse_other_servers(config, {name: value for name, value in from_config.items() if name not in flags})
    merged = _merged(_without_conflicts(from_config, flags), flags)

    # Each value had its type checked, by typer or as the config was read.
    options = cast(Options, {name: value for name, value in merged.items() if name in Options.__annotations__})
    options["progress"] = progress_bar
    options["isolated"] = isolated or bool(config_flag)
    if config:
        options["config_name"] = str(config) if config_flag else os.path.relpath(config)
    return Invocation(
        config=config,
        flag_names=frozenset(flags),
        options=options,
        sources=listed(merged.get("sources", ".")),
        targets=listed(merged.get("target")),
        output_format=choice("--output-format", merged.get("output_format", "full"), OUTPUT_FORMATS),
        fail_on=choice("--fail-on", merged.get("fail_on", "error"), get_args(FailOn)),
        exit_zero=merged.get("exit_zero", False),
        output_dir=merged.get("output_dir"),
        unsafe_fixes=merged.get("unsafe_fixes", False),
        dry_run=merged.get("dry_run", False),
    )


def _merged(config: Mapping[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
    """Flags win. As in ruff, --select starts afresh, and the other selectors add to the config's."""
    inherited = {} if "select" in flags else config
    selected_again = comma_listed(flags.get("extend_select"))
    still_ignored = [rule for rule in comma_listed(inherited.get("ignore")) if rule not in selected_again]
    per_module = dict(config.get("per_module_ignores", {}))
    for entry in flags.get("per_module_ignores", ()):
        glob, _, rules = entry.rpartition(":")
        if not glob.strip() or not comma_listed(rules):
            raise UsageError(f"--per-module-ignores takes GLOB:RULES, not {entry!r}")
        per_module[glob] = [*listed(per_module.get(glob)), rules]
    return {
        **config,
        **flags,
        "extend_select": listed(inherited.get("extend_select")) + listed(flags.get("extend_select")),
        "ignore": still_ignored + listed(flags.get("ignore")),
        "per_module_ignores": per_module,
    }


def _without_conflicts(config: Mapping[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
    """The config, changed wherever it would undo a flag of another name, or make that flag an error."""
    adjusted = dict(config)
    if "fail_on" in flags:
        adjusted.pop("exit_zero", None)
    if "sources" in flags and not any_on_hub(listed(flags["sources"])):
        adjusted.pop("revision", None)
    if flags.keys() & {"prompt", "prompts", "image", "audio"}:
        if config.get("probe") is False:
            del adjusted["probe"]
    elif flags.get("run") is False and config.keys() & {"prompt", "prompts"}:
        adjusted.setdefault("probe", False)
    return adjusted


def _refuse_other_servers(path: Path, settings: Mapping[str, Any]) -> None:
    """A config that was found, and not named, may have come with a downloaded model."""
    scheduler = settings.get("scheduler")
    if scheduler and not _LOOPBACK.fullmatch(scheduler):
        raise UsageError(
            f"{path}: names the scheduler {without_secrets(scheduler)}, which could run code on this machine. "
            "If you trust it, name this file with --config, or give --scheduler. Otherwise add --isolated."
        )
    source_options = [option for option in OPTIONS if option.flag.is_source]
    for option in source_options:
        if source := next(filter(is_on_other_server, listed(settings.get(option.name))), None):
            raise UsageError(
                f"{path}: its `{option.key}` names {without_secrets(source)}. A config that dtype-lint finds by itself "
                "may not name a URL or a bucket, because someone else may have written it. "
                f"If you trust it, add --config {path}. Otherwise add --isolated."
            )
