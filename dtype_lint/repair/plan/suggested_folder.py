"""The folder that a report suggests for a repaired copy."""

import os
import re
from itertools import chain, count
from pathlib import Path

from dtype_lint.checkpoint.source import local_path
from dtype_lint.numerics.targets import Target
from dtype_lint.util.files import real_path

_CACHED_REPO = re.compile(r"models--(?:.+?--)?(.+)")


def suggested_folder(source: str, target: Target) -> str:
    """A number is added to the name if a file or folder already has it."""
    first = f"{_named_after(source)}-{'fp16' if target.is_narrow else 'fixed'}"
    names = chain([first], (f"{first}-{number}" for number in count(2)))
    return next(name for name in names if not os.path.lexists(name))


def _named_after(source: str) -> Path:
    """A place beside the source, because `fix` writes nothing inside it, or else in the current folder."""
    path = local_path(source)
    if path is None:
        return Path(_remote_name(source))
    if not path.is_dir():
        is_alone = path.suffix != ".json" and not os.path.lexists(path.parent / "config.json")
        path = path.with_suffix("") if is_alone else path.parent
    if path.name in ("", ".."):
        path = real_path(path)
    for folder in real_path(path.parent).joinpath(path.name).parents:
        if folder.name == "snapshots" and (cached := _CACHED_REPO.fullmatch(folder.parent.name)):
            return Path(cached[1])
    return path if os.access(path.parent, os.W_OK) else Path(path.name)


def _remote_name(source: str) -> str:
    from dtype_lint.storage.hub_address import is_hub_address

    if is_hub_address(source):
        return re.sub(r"^.*://[^/]*/", "", source).split("/")[:2][-1]
    *_, folder, name = source.rstrip("/").split("/")
    # Most models' files have the same few names, so the folder says more.
    is_usual_name = name.startswith(("model.", "diffusion_pytorch_model."))
    return (folder if is_usual_name else name.removesuffix(".safetensors")).replace(":", "-")
