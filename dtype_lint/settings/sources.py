"""The entries of a config's `sources`: which checkpoints a glob stands for, and which an override applies to."""

import glob
import os
import re
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from dtype_lint.checkpoint.other_formats import PICKLED_MODEL
from dtype_lint.checkpoint.source import local_path
from dtype_lint.storage.local import SYSTEM_FOLDERS
from dtype_lint.util.files import real_path
from dtype_lint.util.progress import notices
from dtype_lint.util.text import natural_key
from dtype_lint.util.urls import without_secrets

# Formats that are never read count too, so that such an export is refused, and is not passed over.
_WEIGHTS = re.compile(rf"[^.].*\.(safetensors(\..*index.*\.json)?|gguf|onnx|ckpt|pth?)|{PICKLED_MODEL.pattern}", re.I)
# A folder with one of these is one model, with all of its subfolders.
_MODEL_FILES = ("config.json", "adapter_config.json", "model_index.json", "modules.json", "params.json")
# What an export that stopped halfway may leave behind.
_PART_OF_A_MODEL = re.compile(r".*(\.safetensors.*|\.bin|_config\.json)|tokenizer.*", re.I)


def anchored(name: str, folder: Path) -> str:
    """A path in the config that is in `folder`, as a path from the current folder."""
    return os.path.relpath(folder / os.path.expanduser(name))  # noqa: PTH111 - Path.expanduser raises on an unknown user


def anchored_source(name: str, folder: Path) -> str:
    """A source that does not exist beside the config is left as it is, since it may be a Hub repo id."""
    return anchored(name, folder) if os.path.lexists(anchored(name, folder)) else name


class SourceEntry(Struct, frozen=True, dict=True):
    text: str
    # The config's folder.
    folder: Path

    @property
    def is_glob(self) -> bool:
        """A path that exists wins over its reading as a glob, and a URL's `?` starts its query."""
        has_wildcards = "://" not in self.text and bool(re.search(r"[*?[]", self.text))
        return has_wildcards and not os.path.lexists(anchored(self.text, self.folder))

    def sources(self) -> list[str]:
        """The checkpoints that it names."""
        if not self.is_glob:
            return [anchored_source(self.text, self.folder)]
        # `**` also matches the parts of a model, and the folders that only hold models.
        models = set(filter(self._is_one_model, self._paths))
        containers = {parent for path in self._paths for parent in path.parents} - models
        matches = (path for path in self._paths if path not in containers and models.isdisjoint(path.parents))
        return sorted((os.path.relpath(path) for path in matches if _may_be_an_export(path)), key=natural_key)

    def covers(self, source: str) -> bool:
        """Whether it names this source, or a folder that holds it. A path can be spelt in any way."""
        if path := local_path(source):
            spellings = (_absolute(path), _through_links(path))
            named = {*self._paths, *map(_through_links, self._paths)}
            return any(not named.isdisjoint((spelling, *spelling.parents)) for spelling in spellings)
        name, pattern = (text.removeprefix("hf://").rstrip("/") for text in (without_secrets(source), self.text))
        return name == without_secrets(pattern) or fnmatchcase(name, pattern)

    def _is_one_model(self, path: Path) -> bool:
        """A folder counts also if it has weights that the glob does not match by themselves."""
        _, _, files = next(os.walk(path), ("", [], []))
        return any(
            name in _MODEL_FILES or (_WEIGHTS.fullmatch(name) and path / name not in self._paths) for name in files
        )

    @cached_property
    def _paths(self) -> set[Path]:
        text = os.path.expanduser(self.text)  # noqa: PTH111
        # Unlike Path.glob, this takes absolute patterns, and leaves out hidden names.
        names = glob.glob(text, root_dir=self.folder, recursive=True) if self.is_glob else [text]  # noqa: PTH207
        return {_absolute(self.folder / name) for name in names}


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 - Path.absolute keeps `..`


def _through_links(path: Path) -> Path:
    """If the path itself is a link, it keeps its name, so that it does not take on the settings of what it leads to."""
    absolute = _absolute(path)
    return real_path(absolute.parent) / absolute.name


def _may_be_an_export(path: Path) -> bool:
    """An empty folder or a broken link may be an export that failed or was not fetched, so it counts."""
    if path.is_file():
        return bool(_WEIGHTS.fullmatch(path.name))
    if path.name in SYSTEM_FOLDERS:
        return False
    files = [name for _, _, names in os.walk(path, followlinks=True) for name in names if not name.startswith(".")]
    if not files or any(
        name in _MODEL_FILES or _WEIGHTS.fullmatch(name) or _PART_OF_A_MODEL.fullmatch(name) for name in files
    ):
        return True
    notices.warning("%s is not checked, because it holds no file of a model.", os.path.relpath(path))
    return False
