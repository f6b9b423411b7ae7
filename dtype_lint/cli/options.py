"""Options that several commands take."""

from pathlib import Path
from typing import Annotated, Any

import typer

from dtype_lint.config import load_config
from dtype_lint.errors import UsageError


def option(*names: str, metavar: str | None = None, help: str, **settings: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False, **settings)


Many = list[str] | None
Revision = Annotated[str | None, option(metavar="REV", help="Branch, tag or commit of a Hub source.")]
Probe = Annotated[bool | None, option("--probe/--no-probe", help="Run real inputs through the weights.")]
Prompt = Annotated[Many, option(metavar="TEXT", help="Probe this prompt too.")]
Prompts = Annotated[Many, option(metavar="FILE", help="Probe these too: one a line, or JSON or JSON Lines.")]
Image = Annotated[Many, option(metavar="FILE", help="Probe this image too.")]
Rules = Annotated[Many, option(metavar="PATH", help="Add the rules in this YAML file or folder.")]
Jobs = Annotated[int | None, option("--jobs", "-j", metavar="N", help="Threads. Default: the cores available.")]
Config = Annotated[Path | None, option(metavar="FILE", help="Read this TOML file, not the nearest pyproject.toml.")]
Isolated = Annotated[bool, option("--isolated", help="Read no config file.")]


def configured(config: Path | None, isolated: bool) -> dict[str, Any]:
    if isolated and config:
        raise UsageError("--isolated reads no config, so it cannot go with --config")
    return {} if isolated else load_config(config)


def given(**options: Any) -> dict[str, Any]:
    """The options that were typed. The others are left to the config."""
    return {name: value for name, value in options.items() if value is not None and value != []}
