"""Reading the user's text files, and writing ours whole or not at all."""

import errno
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from dtype_lint.errors import DtypeLintError, UsageError
from dtype_lint.util.text import decode_text

_MAX_NAME_BYTES = 255
# These stand for a stream that is already open, even when that leads to a regular file.
_STREAMS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")


def read_text(path: Path, *, limit: int = 256 << 20, error: type[DtypeLintError] = UsageError) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as cause:
        raise error(f"{path}: {cause.strerror}") from cause
    if len(data) > limit:
        raise error(f"{path}: larger than the limit of {limit >> 20} MiB")
    try:
        return decode_text(data)
    except UnicodeDecodeError as cause:
        line = data.count(b"\n", 0, cause.start) + 1
        raise error(f"{path}: line {line} is not UTF-8 text; save the file as UTF-8") from cause


def real_path(path: Path) -> Path:
    """Like Path.resolve, which raises on a loop of links."""
    return Path(os.path.realpath(path))


def same_file(first: Path, second: Path) -> bool:
    """Whether two paths lead to one file, or would once it exists."""
    try:
        return first.samefile(second)
    except OSError:
        return real_path(first) == real_path(second)


def existing_parent(path: Path) -> Path:
    return next(folder for folder in real_path(path).parents if os.path.lexists(folder))


def try_creating(path: Path) -> None:
    """Raise the OSError that creating this file or folder would. Nothing is left on disk."""
    if any(len(os.fsencode(part)) > _MAX_NAME_BYTES for part in path.parts):
        raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
    # Permission bits do not show a read-only mount, so really create a file.
    tempfile.TemporaryFile(dir=existing_parent(path)).close()


def check_writable(path: Path, *, append: bool = False) -> None:
    """Raise the error that writing this file would, so that it comes before a long scan."""
    try:
        with suppress(FileNotFoundError):
            if stat.S_ISDIR(path.stat().st_mode):
                raise UsageError(f"{path}: is a folder; name a file")
            # Replacing a file needs no permission on the file itself, but one that is read-only must stay.
            if not os.access(path, os.W_OK):
                raise OSError(errno.EACCES, os.strerror(errno.EACCES))
            if append or is_stream(path):
                return
        try_creating(path)
    except OSError as cause:
        raise cannot_write(path, cause) from cause


def write_atomically(path: Path, data: bytes) -> None:
    """Replace the file in one step, so that a failure leaves the old one as it was."""
    try:
        if is_stream(path):
            append_to(path, data)
            return
        target = real_path(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".dtype-lint-{os.urandom(8).hex()}.tmp")
        try:
            with draft.open("xb") as file:
                keeps_owner = not target.exists() or _copy_access(target, draft)
                file.write(data)
            if keeps_owner:
                draft.replace(target)
            else:  # only root can give a file away, so someone else's file is written in place
                target.write_bytes(data)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as cause:
        raise cannot_write(path, cause) from cause


def _copy_access(original: Path, draft: Path) -> bool:
    """False if the draft cannot be given the original's owner and group."""
    shutil.copymode(original, draft)
    wanted, made = original.stat(), draft.stat()
    if (wanted.st_uid, wanted.st_gid) != (made.st_uid, made.st_gid):
        try:
            os.chown(draft, wanted.st_uid, wanted.st_gid)
        except PermissionError:
            return False
    return True


@contextmanager
def locked_folder(file: Path) -> Iterator[None]:
    """Make processes that read and then replace this file take turns, where the file system has such locks."""
    with ExitStack() as held:
        if sys.platform != "win32":
            import fcntl

            folder = real_path(file).parent
            with suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                descriptor = os.open(folder, os.O_RDONLY)
                held.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def append_to(path: Path, data: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(data)
    except OSError as cause:
        raise cannot_write(path, cause) from cause


def is_stream(path: Path) -> bool:
    """A pipe or a device can be written to, but not replaced."""
    return str(path).startswith(_STREAMS) or (path.exists() and not path.is_file())


def cannot_write(path: Path, cause: OSError) -> UsageError:
    return UsageError(f"{path}: cannot write: {cause.strerror or cause}")
