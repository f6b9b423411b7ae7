"""What one run of `check` or `fix` is asked to do: its flags, and the config where no flag overrides it."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, reduce
from typing import Any, cast, get_args

from click.exceptions import Exit
from msgspec import Struct
from msgspec.structs import replace

from dtype_lint.checkpoint.source import is_on_other_server
from dtype_lint.cli.options import chosen_config
from dtype_lint.cli.terminal import EXIT_FINDINGS, say
from dtype_lint.errors import UsageError
from dtype_lint.results.findings import FailOn
from dtype_lint.settings.config import ConfigFile, load_config
from dtype_lint.settings.options import OPTIONS, OUTPUT_FORMATS, Options, Setup, any_on_hub, comma_listed, listed
from dtype_lint.util.progress import shown
from dtype_lint.util.urls import without_secrets
from dtype_lint.util.validation import choice

_LOOPBACK = re.compile(r"(\w+://)?(localhost|127\.0\.0\.1|\[::1\]):\d+")


class SourceSettings(Struct, frozen=True, kw_only=True, eq=False):
    """What holds for one source. Sources to which the same overrides apply share one."""

    # Those that the Python functions take too.
    options: Options
    targets: list[str]
    fail_on: FailOn
    exit_zero: bool
    # Only `fix` uses the rest.
    output_dir: str | None
    unsafe_fixes: bool
    dry_run: bool


class Invocation(Struct, frozen=True, kw_only=True):
    config: ConfigFile | None
    # The names of the options that came from the command line, and not from the config.
    flag_names: frozenset[str]
    sources: dict[str, SourceSettings]
    # None if no flag, config or environment variable chose one.
    output_format: str | None
    verbose: bool

    def adjusted(self, setup: Setup, settings: SourceSettings) -> Setup:
        """Adds what only the command knows."""
        # The commands that a report suggests must be as strict as this one.
        if settings.fail_on != "error":
            setup.arguments["fail-on"] = ["--fail-on", settings.fail_on]
        if setup.baseline and self.config and self.config.has_many_sources:
            setup.baseline = replace(setup.baseline, is_shared=True)
        return setup

    @contextmanager
    def naming_the_config(self) -> Iterator[None]:
        """A GPU, a target or a rule is looked up after flags and config are merged, so a mistake can be in either."""
        try:
            yield
        except UsageError as mistake:
            if self.config is None:
                raise
            raise UsageError(f"{mistake} (Settings were read from {self.config.path}.)") from None

    def exit_on_findings(self, failing: list[SourceSettings]) -> None:
        if not all(settings.exit_zero for settings in failing):
            raise Exit(EXIT_FINDINGS)
        if failing and self.config and "exit_zero" not in self.flag_names:
            say(f"The exit code is 0 only because {self.config.path} sets exit-zero. With --no-exit-zero it is 1.")


def typed_format(flags: Mapping[str, Any]) -> str | None:
    """The value of --output-format, unless click took it from the environment."""
    format = flags.get("output_format")
    return None if format == os.environ.get("DTYPE_LINT_OUTPUT_FORMAT") else format


def read_invocation(flags: Mapping[str, Any], config_flag: Sequence[str], *, isolated: bool) -> Invocation:
    path = chosen_config(config_flag, isolated=isolated)
    config = load_config(path) if path else None
    if config and not config_flag:
        _refuse_other_servers(config, flags)
    sources = listed(flags.get("sources")) or (config.listed_sources() if config else ["."])
    top, overrides = (config.settings, config.overrides) if config else ({}, [])
    typed = {**flags, "per_module_ignores": _per_module_ignores(flags.get("per_module_ignores", ()))}
    of_invocation: Options = {"progress": shown, "isolated": isolated or bool(config_flag)}
    if path:
        of_invocation["config_name"] = str(path) if config_flag else os.path.relpath(path)

    @cache
    def settings_with(*applying: int) -> SourceSettings:
        layers = [*(overrides[number].settings for number in applying), typed]
        return _source_settings(reduce(_merged, layers, top), of_invocation)

    format = flags.get("output_format", top.get("output_format"))
    return Invocation(
        config=config,
        flag_names=frozenset(flags),
        sources={
            source: settings_with(*(number for number, table in enumerate(overrides) if table.applies_to(source)))
            for source in sources
        },
        output_format=format and choice("--output-format", format, OUTPUT_FORMATS),
        verbose=flags.get("verbose", top.get("verbose", False)),
    )


def _source_settings(merged: Mapping[str, Any], of_invocation: Options) -> SourceSettings:
    # Each value had its type checked, by click or as the config was read.
    options = cast(Options, {name: value for name, value in merged.items() if name in Options.__annotations__})
    return SourceSettings(
        options=options | of_invocation,
        targets=listed(merged.get("target")),
        fail_on=choice("--fail-on", merged.get("fail_on", "error"), get_args(FailOn)),
        exit_zero=merged.get("exit_zero", False),
        output_dir=merged.get("output_dir"),
        unsafe_fixes=merged.get("unsafe_fixes", False),
        dry_run=merged.get("dry_run", False),
    )


def _per_module_ignores(entries: Iterable[str]) -> dict[str, list[str]]:
    """The flag's entries, as the table that a config has."""
    per_module: dict[str, list[str]] = {}
    for entry in entries:
        glob, _, rules = entry.rpartition(":")
        if not glob.strip() or not comma_listed(rules):
            raise UsageError(f"--per-module-ignores takes GLOB:RULES, not {entry!r}")
        per_module.setdefault(glob, []).append(rules)
    return per_module


def _merged(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
    """`later` is an override or the flags, and wins. As in ruff, `select` starts afresh, and other selectors add."""
    inherited = {} if "select" in later else earlier
    selected_again = comma_listed(later.get("extend_select"))
    still_ignored = [rule for rule in comma_listed(inherited.get("ignore")) if rule not in selected_again]
    per_module = dict(earlier.get("per_module_ignores", {}))
    for glob, rules in later.get("per_module_ignores", {}).items():
        per_module[glob] = listed(per_module.get(glob)) + listed(rules)
    return {
        **_without_conflicts(earlier, later),
        **later,
        "extend_select": listed(inherited.get("extend_select")) + listed(later.get("extend_select")),
        "ignore": still_ignored + listed(later.get("ignore")),
        "per_module_ignores": per_module,
    }


def _without_conflicts(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
    """`earlier`, changed wherever it would undo a later option of another name, or make that option an error."""
    adjusted = dict(earlier)
    if "fail_on" in later:
        adjusted.pop("exit_zero", None)
    if "sources" in later and not any_on_hub(listed(later["sources"])):
        adjusted.pop("revision", None)
    if later.keys() & {"prompt", "prompts", "image", "audio"}:
        if earlier.get("probe") is False:
            del adjusted["probe"]
    elif later.get("run") is False and earlier.keys() & {"prompt", "prompts"}:
        adjusted.setdefault("probe", False)
    return adjusted


def _refuse_other_servers(config: ConfigFile, flags: Mapping[str, Any]) -> None:
    """A config that was found, and not named, may have come with a downloaded model."""
    path = config.path
    # An override's `sources` only pick among those that are checked, so they contact nothing.
    for table in ({"sources": [entry.text for entry in config.sources or ()]}, *config.tables):
        settings = {name: value for name, value in table.items() if name not in flags}
        scheduler = settings.get("scheduler")
        if scheduler and not _LOOPBACK.fullmatch(scheduler):
            raise UsageError(
                f"{path}: names the scheduler {without_secrets(scheduler)}, which could run code on this machine. "
                "If you trust it, name this file with --config, or give --scheduler. Otherwise add --isolated."
            )
        for option in (option for option in OPTIONS if option.flag.is_source):
            if source := next(filter(is_on_other_server, listed(settings.get(option.name))), None):
                raise UsageError(
                    f"{path}: its `{option.key}` names {without_secrets(source)}. A config that dtype-lint finds by "
                    "itself may not name a URL or a bucket, because someone else may have written it. "
                    f"If you trust it, add --config {path}. Otherwise add --isolated."
                )
