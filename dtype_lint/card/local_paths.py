"""Keeping the paths of the author's machine out of a card, which gets published."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import cast

from dtype_lint.checkpoint.source import local_path
from dtype_lint.collect.survey import Survey
from dtype_lint.settings.options import OPTIONS, Paths, listed_paths
from dtype_lint.util.files import real_path
from dtype_lint.util.text import printable
from dtype_lint.weights.adapter.config import CONFIG_FILE

_WORD_START = r"(?<![^\s'\"`(\[=])"
# The folders of a path that we were not given, such as one in another library's message.
_FOLDERS = re.compile(rf"{_WORD_START}(?:file://|~\w*|\.\.?|[A-Za-z]:|\\)?[/\\]+(?:[^\s/\\'\"]+[/\\]+)*(?=[^\s/\\])")


def last_name(path: str | Path) -> str:
    """Unlike Path.name, it is also the folder's name for `.` and `..`."""
    return Path(os.path.abspath(os.path.expanduser(path))).name  # noqa: PTH100, PTH111 - a link keeps its own name


def path_remover(survey: Survey) -> Callable[[str], str]:
    """A function that cuts every local path in a text down to its last name."""
    names = {
        spelling: last_name(path)
        for path in _known_paths(survey)
        for form in (path, Path(path), Path(path).absolute(), real_path(Path(path)))
        for spelling in (str(form), printable(str(form)))
        if spelling.strip("./")
    }
    known = re.compile(rf"{_WORD_START}(?:{'|'.join(map(re.escape, sorted(names, key=len, reverse=True)))})(?![\w-])")
    return lambda text: _FOLDERS.sub("", known.sub(lambda path: names.get(path[0], ""), text))


def _known_paths(survey: Survey) -> Iterator[str]:
    setup, checkpoint = survey.setup, survey.checkpoint
    for source in (checkpoint.source, setup.reference, setup.base):
        if source and (path := local_path(source)):
            yield source
            # Messages also name the files beside a source that is one file.
            yield str(path if path.is_dir() else path.parent)
    for option in OPTIONS:
        if option.is_path and not option.flag.is_source:
            yield from map(str, listed_paths(cast(Paths | None, setup.given.get(option.name))))
    for component in checkpoint.components:
        base = component.side_configs.get(CONFIG_FILE, {}).get("base_model_name_or_path")
        # A repo id has one slash at most.
        if (
            isinstance(base, str)
            and "://" not in base
            and base.count("/") + base.count("\\") > 1
            and base.isprintable()
        ):
            yield base
