"""What the user typed as SOURCE: a path, a Hub repo id, or a URL of the Hub, another server or a bucket."""

import os
import re
from concurrent.futures import Executor
from pathlib import Path

from dtype_lint.checkpoint.assemble import assemble
from dtype_lint.checkpoint.checkpoint import QUANTIZATION_FILES, Checkpoint
from dtype_lint.checkpoint.fix_record import RECORD_FILE
from dtype_lint.errors import SourceError
from dtype_lint.storage.local import LocalStore
from dtype_lint.storage.store import Store
from dtype_lint.util.urls import without_secrets

_REPO_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)
_FILE_ENDINGS = (".safetensors", ".json", ".gguf", ".bin", ".pt", ".pth", ".ckpt")
# What is asked for by name beside a file whose folder cannot be listed.
_USUAL_FILES = (
    *("config.json", "generation_config.json", "adapter_config.json", "modules.json", *QUANTIZATION_FILES),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "vocab.json"),
    *("vocab.txt", "merges.txt", "tokenizer.model", "spiece.model", "tekken.json", "normalizer.json"),
    *("sentencepiece.bpe.model", "spm.model", "tiktoken.model"),
    *("chat_template.jinja", "chat_template.json", "preprocessor_config.json", "processor_config.json"),
    *("model.safetensors", "model.safetensors.index.json", "diffusion_pytorch_model.safetensors.index.json"),
    *(RECORD_FILE, "README.md", "LICENSE"),
)


def local_path(source: str) -> Path | None:
    """The source's path, if something is there. A path wins over a repo id of the same spelling."""
    path = os.path.expanduser(source)  # noqa: PTH111 - Path.expanduser raises on an unknown user
    return Path(path) if os.path.lexists(path) else None


def is_on_other_server(source: str) -> bool:
    """Whether it is a URL or a bucket, as opposed to something on disk or on the Hub."""
    if "://" not in source or local_path(source):
        return False
    from dtype_lint.storage.hub_address import is_hub_address

    return not is_hub_address(source)


def open_checkpoint(address: str, revision: str | None, executor: Executor) -> Checkpoint:
    """`address` may hold secrets. Only the store gets them."""
    source = without_secrets(address)
    path = local_path(source)
    if path is None:
        if "://" not in source and (not _REPO_ID.fullmatch(source) or source.endswith(_FILE_ENDINGS)):
            raise SourceError(f"{source}: no such file or folder")
        return assemble(source, *_open_remote(address, revision, executor), executor)
    if path.is_dir():
        return assemble(source, LocalStore(path), "", executor)
    if not path.is_file():
        raise SourceError(f"{source}: not a regular file, or a broken link")
    store = LocalStore(path.parent, recursive=False)
    store.add(path.name)
    return assemble(source, store, path.name, executor)


def _open_remote(address: str, revision: str | None, executor: Executor) -> tuple[Store, str]:
    """The store, and the path within it that the address names."""
    # Importing any of these clients takes longer than checking a small local file.
    from dtype_lint.storage.hub_address import is_hub_address

    if is_hub_address(address):
        from dtype_lint.storage.hub import open_repo

        return open_repo(without_secrets(address), revision)
    if address.lower().startswith(("http://", "https://")):
        from dtype_lint.storage.url import open_url

        return open_url(address, _USUAL_FILES, executor)
    from dtype_lint.storage.bucket import open_bucket

    return open_bucket(address, _USUAL_FILES, executor)
