"""Turning the options declared in settings/options.py into typer parameters."""

import inspect
import os
import re
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from dtype_lint.checkpoint.source import is_on_other_server
from dtype_lint.cli.terminal import EXIT_FINDINGS, exit_on_errors, say
from dtype_lint.errors import UsageError
from dtype_lint.settings.config import find_config, load_config
from dtype_lint.settings.flags import Option
from dtype_lint.settings.options import OPTIONS, any_on_hub, check_values, comma_listed, listed
from dtype_lint.util.urls import without_secrets

_LOOPBACK = re.compile(r"(\w+://)?(localhost|127\.0\.0\.1|\[::1\]):\d+")
Command = Callable[..., None]


def file_option(*flags: str, help: str) -> Any:
    """For a parameter that is a list of strings, which `only_file` then reads."""
    return typer.Option(*flags, metavar="FILE", help=help)


def only_file(flag: str, names: list[str] | None) -> Path | None:
    if names and not all(name.strip() for name in names):
        raise UsageError(f"the name of the {flag} file is empty")
    return Path(_only_value(flag, names)) if names else None


def _only_value(flag: str, values: list[str]) -> str:
    if len(set(values)) > 1:
        raise UsageError(f"{flag} is given more than once, and takes one value; run the command once for each")
    return values[0]


ConfigFile = Annotated[
    list[str] | None,
    file_option("--config", help="Read this TOML file, instead of the nearest dtype-lint.toml or pyproject.toml."),
]
Colour = Annotated[str, typer.Option("--color", metavar="WHEN", help="auto, always or never.")]
Isolated = Annotated[bool, typer.Option("--isolated", help="Read no config file.")]


def with_options(wanted: Callable[[Option], bool]) -> Callable[[Command], Command]:
    """Add declared options to a command.

    Its `**typed` receives only those that the user gave, so that the config can supply the others.
    """
    options = [option for option in OPTIONS if wanted(option)]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**values: Any) -> None:
            with exit_on_errors():
                for option in options:
                    value = values.pop(option.name)
                    if value not in (None, []):
                        values[option.name] = _only_value(f"--{option.key}", value) if _is_given_once(option) else value
                check_values(values)
            command(**values)

        own = inspect.signature(command).parameters.values()
        parameters = [
            *map(_parameter, options),
            *(each.replace(kind=each.KEYWORD_ONLY) for each in own if each.kind is not each.VAR_KEYWORD),
        ]
        # typer reads a command's parameters from these two attributes.
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _parameter(option: Option) -> inspect.Parameter:
    flag = option.flag
    kind: Any = str
    if option.takes_several or _is_given_once(option):
        kind = list[str]
    elif option.types in ((bool,), (int,), (float,)):
        [kind] = option.types
    long = f"--{option.key}/--no-{option.key}" if flag.negatable else f"--{option.key}"
    declare, names = (typer.Argument, []) if flag.positional else (typer.Option, filter(None, (long, flag.short)))
    info = declare(*names, metavar=flag.metavar, help=flag.help, envvar=flag.envvar, show_default=False)
    annotation = Annotated[kind | None, info]
    return inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _is_given_once(option: Option) -> bool:
    """typer keeps the last of several values, so such a flag is declared as a list, to see them all."""
    return not (option.takes_several or option.flag.last_wins or option.types == (bool,))


def chosen_config(config: list[str] | None, isolated: bool) -> Path | None:
    if isolated and config:
        raise UsageError("--isolated reads no config, so it cannot be combined with --config")
    return None if isolated else only_file("--config", config) or find_config()


def _merged(settings: dict[str, Any], typed: dict[str, Any]) -> dict[str, Any]:
    """Flags win. As in ruff, --select starts afresh, and the other selectors add to the config's."""
    _give_way(settings, typed)
    if "select" in typed:
        settings.update(extend_select=[], ignore=[])
    wanted = comma_listed(typed.get("extend_select"))
    settings["ignore"] = [rule for rule in comma_listed(settings.get("ignore")) if rule not in wanted]
    for key in ("extend_select", "ignore"):
        settings[key] = listed(settings.get(key)) + listed(typed.pop(key, None))
    table = settings.setdefault("per_module_ignores", {})
    for entry in typed.pop("per_module_ignores", ()):
        glob, _, rules = entry.rpartition(":")
        if not glob.strip() or not comma_listed(rules):
            raise UsageError(f"--per-module-ignores takes GLOB:RULES, not {entry!r}")
        table[glob] = [*listed(table.get(glob)), rules]
    return settings | typed


def _give_way(settings: dict[str, Any], typed: dict[str, Any]) -> None:
    """Change the config's settings that would undo a flag of another name, or make it an error."""
    if "fail_on" in typed:
        settings.pop("exit_zero", None)
    if "sources" in typed and not any_on_hub(listed(typed["sources"])):
        settings.pop("revision", None)
    if typed.keys() & {"prompt", "prompts", "image", "audio"}:
        if settings.get("probe") is False:
            del settings["probe"]
    elif typed.get("run") is False and settings.keys() & {"prompt", "prompts"}:
        settings.setdefault("probe", False)


def with_config(config: list[str] | None, isolated: bool, typed: dict[str, Any]) -> tuple[Path | None, dict[str, Any]]:
    """The config file that applies, and its settings together with the flags."""
    path = chosen_config(config, isolated)
    settings = load_config(path) if path else {}
    if path and not config:
        _refuse_other_servers(path, {name: value for name, value in settings.items() if name not in typed})
    name = path and (str(path) if config else os.path.relpath(path))
    return path, _merged(settings, typed) | {"config_name": name, "isolated": isolated or bool(config)}


def exit_on_findings(*, fails: bool, exit_zero: bool, typed: dict[str, Any], config: Path | None) -> None:
    if fails and not exit_zero:
        raise typer.Exit(EXIT_FINDINGS)
    if fails and "exit_zero" not in typed:
        say(f"The exit code is 0 only because {config} sets exit-zero. With --no-exit-zero it is 1.")


def _refuse_other_servers(path: Path, settings: dict[str, Any]) -> None:
    """A config that was found, and not named, may have come with a downloaded model."""
    scheduler = settings.get("scheduler")
    if scheduler and not _LOOPBACK.fullmatch(scheduler):
        raise UsageError(
            f"{path}: names the scheduler {without_secrets(scheduler)}, which could run code on this machine. "
            "If you trust it, name this file with --config, or give --scheduler. Otherwise add --isolated."
        )
    for option in (option for option in OPTIONS if option.flag.is_source):
        for source in filter(is_on_other_server, listed(settings.get(option.name))):
            raise UsageError(
                f"{path}: its `{option.key}` names {without_secrets(source)}. A config that dtype-lint finds by itself "
                "may not name a URL or a bucket, because someone else may have written it. "
                f"If you trust it, add --config {path}. Otherwise add --isolated."
            )
