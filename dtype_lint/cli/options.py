"""Turning the options declared in settings/options.py into typer parameters."""

import inspect
from collections.abc import Callable, Collection, Mapping
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from dtype_lint.cli.terminal import exit_on_errors
from dtype_lint.errors import UsageError
from dtype_lint.settings.config import find_config
from dtype_lint.settings.flags import Option
from dtype_lint.settings.options import OPTIONS, check_values

Command = Callable[..., None]


def file_option(*flags: str, help: str) -> Any:
    """Declare the parameter as a list of strings, so that `only_file` can refuse a flag that is given twice."""
    return typer.Option(*flags, metavar="FILE", help=help)


def named_files(flag: str, names: list[str] | None) -> list[Path]:
    if not all(name.strip() for name in names or ()):
        raise UsageError(f"the name of the {flag} file is empty")
    return list(dict.fromkeys(map(Path, names or ())))


def only_file(flag: str, names: list[str] | None) -> Path | None:
    files = named_files(flag, names)
    return Path(_only_value(flag, list(map(str, files)))) if files else None


def _only_value(flag: str, values: list[str]) -> str:
    if len(set(values)) > 1:
        raise UsageError(f"{flag} is given more than once, and takes one value; run the command once for each")
    return values[0]


ConfigFlag = Annotated[
    list[str] | None,
    file_option("--config", help="Read this TOML file, instead of the nearest dtype-lint.toml or pyproject.toml."),
]
ColourFlag = Annotated[str, typer.Option("--color", metavar="WHEN", help="auto, always or never.")]
IsolatedFlag = Annotated[bool, typer.Option("--isolated", help="Read no config file.")]


def with_options(
    wanted: Callable[[Option], bool], *, reworded: Mapping[str, str] | None = None, hidden: Collection[str] = ()
) -> Callable[[Command], Command]:
    """Add declared options to a command.

    Its `**flags` receives only those that the user gave, so that the config can supply the others.
    `reworded` holds this command's own help for some options, and its help leaves out those that are `hidden`.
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

        declared = inspect.signature(command).parameters.values()
        parameters = [
            *(
                _parameter(option, (reworded or {}).get(option.name), is_hidden=option.name in hidden)
                for option in options
            ),
            *(
                parameter.replace(kind=parameter.KEYWORD_ONLY)
                for parameter in declared
                if parameter.kind is not parameter.VAR_KEYWORD
            ),
        ]
        # typer reads a command's parameters from these two attributes.
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _parameter(option: Option, help: str | None, *, is_hidden: bool) -> inspect.Parameter:
    flag = option.flag
    kind: Any = str
    if option.takes_several or _is_given_once(option):
        kind = list[float] if option.types == (float,) else list[str]
    elif option.types in ((bool,), (int,)):
        [kind] = option.types
    long = f"--{option.key}/--no-{option.key}" if flag.negatable else f"--{option.key}"
    declare, names = (typer.Argument, []) if flag.positional else (typer.Option, filter(None, (long, flag.short)))
    info = declare(
        *names, metavar=flag.metavar, help=help or flag.help, hidden=is_hidden, envvar=flag.envvar, show_default=False
    )
    annotation = Annotated[kind | None, info]
    return inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _is_given_once(option: Option) -> bool:
    """typer keeps the last of several values, so such a flag is declared as a list, to see them all."""
    return not (option.takes_several or option.flag.last_wins or option.types == (bool,))


def chosen_config(config: list[str] | None, *, isolated: bool) -> Path | None:
    if isolated and config:
        raise UsageError("--isolated reads no config, so it cannot be combined with --config")
    return None if isolated else only_file("--config", config) or find_config()
