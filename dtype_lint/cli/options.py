"""Turning the options declared in settings/options.py into click's parameters."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

import click

from dtype_lint.cli.terminal import exit_on_errors
from dtype_lint.errors import UsageError
from dtype_lint.settings.config import find_config
from dtype_lint.settings.flags import Option
from dtype_lint.settings.options import OPTIONS, check_values

Command = Callable[..., None]


def file_option(*names: str, help: str) -> Callable[[Command], Command]:
    """It gives every value, so that `only_file` can refuse a flag that is given twice."""
    return click.option(*names, metavar="FILE", multiple=True, help=help)


def named_files(flag: str, names: Sequence[str]) -> list[Path]:
    if not all(name.strip() for name in names):
        raise UsageError(f"the name of the {flag} file is empty")
    return list(dict.fromkeys(map(Path, names)))


def only_file(flag: str, names: Sequence[str]) -> Path | None:
    files = named_files(flag, names)
    return Path(_only_value(flag, list(map(str, files)))) if files else None


def _only_value(flag: str, values: Sequence[str]) -> str:
    if len(set(values)) > 1:
        raise UsageError(f"{flag} is given more than once, and takes one value; run the command once for each")
    return values[0]


config_flag = file_option(
    "--config", help="Read this TOML file, instead of the nearest dtype-lint.toml or pyproject.toml."
)
colour_flag = click.option("--color", metavar="WHEN", default="auto", show_default=True, help="auto, always or never.")
isolated_flag = click.option("--isolated", is_flag=True, help="Read no config file.")
source_argument = click.argument(
    "source", help="A folder, a .safetensors file, an index file, a Hub repo id, or a URL."
)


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
                    if value in (None, ()):
                        continue
                    if _is_given_once(option):
                        value = _only_value(f"--{option.key}", value)
                    values[option.name] = list(value) if option.takes_several else value
                check_values(values)
            command(**values)

        decorated: Command = run
        for option in reversed(options):
            help = (reworded or {}).get(option.name, option.flag.help)
            decorated = _parameter(option, help, is_hidden=option.name in hidden)(decorated)
        return decorated

    return decorate


def _parameter(option: Option, help: str, *, is_hidden: bool) -> Callable[[Command], Command]:
    flag = option.flag
    if flag.positional:
        return click.argument(option.name, nargs=-1, metavar=f"[{flag.metavar}]...", help=help)
    long = f"--{option.key}/--no-{option.key}" if flag.negatable else f"--{option.key}"
    return click.option(
        *filter(None, (long, flag.short)),
        type=option.types[0] if option.types in ((bool,), (int,), (float,)) else str,
        is_flag=option.types == (bool,),
        multiple=option.takes_several or _is_given_once(option),
        default=None,
        metavar=flag.metavar,
        help=help,
        hidden=is_hidden,
        envvar=flag.envvar,
        show_envvar=True,
    )


def _is_given_once(option: Option) -> bool:
    """click keeps the last of several values, so such a flag is declared as `multiple`, to see them all."""
    return not (option.takes_several or option.flag.last_wins or option.types == (bool,))


def chosen_config(config: Sequence[str], *, isolated: bool) -> Path | None:
    if isolated and config:
        raise UsageError("--isolated reads no config, so it cannot be combined with --config")
    return None if isolated else only_file("--config", config) or find_config()
