"""Which form of the kernels runs: C with AVX-512 or AVX2, portable C, or numpy."""

import os
import sys
import sysconfig
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np

from dtype_lint.numerics.formats import Array

VARIABLE = "DTYPE_LINT_KERNELS"
# In the order of the levels in `c/module.c`.
_C_FORMS = ("portable", "avx2", "avx512")
_DESCRIPTIONS = {"avx512": "C with AVX-512", "avx2": "C with AVX2", "portable": "portable C", "numpy": "numpy"}


def _load() -> tuple[ModuleType | None, str]:
    """The extension, or else why it cannot be used."""
    try:
        module = import_module(f"{__package__}._native")
    except ImportError:
        if sys.platform == "win32" or sysconfig.get_config_var("Py_GIL_DISABLED"):
            return None, "the C extension is not built on Windows or for free-threaded Python"
        return None, "the C extension was not built; reinstall with GCC or Clang present for a faster scan"
    # Only a clone has the sources, and there they change with every pull.
    built = Path(str(module.__file__)).stat().st_mtime
    if any(source.stat().st_mtime > built for source in Path(__file__).with_name("c").glob("*.[ch]")):
        return None, "the C extension is older than its sources; run `make kernels`"
    return module, ""


_extension, _why_missing = _load()

# The extension if it is in use. Read it as `backend.native`, because `use` changes it.
native: ModuleType | None = None
name = "numpy"


def available() -> list[str]:
    """The forms that can run here, fastest first."""
    if _extension is None:
        return ["numpy"]
    return [*_C_FORMS[_extension.highest_level() :: -1], "numpy"]


def use(wanted: str) -> None:
    """Run this form from now on, or the fastest one if it is not available."""
    global native, name
    name = wanted if wanted in available() else available()[0]
    native = None if name == "numpy" else _extension
    if native:
        native.set_level(_C_FORMS.index(name))


def describe() -> str:
    wanted = os.environ.get(VARIABLE)
    reason = _why_missing
    if wanted and not reason:
        reason = f"set by {VARIABLE}" if wanted == name else f"{VARIABLE} is none of {', '.join(available())}"
    return _DESCRIPTIONS[name] + (f" ({reason})" if reason else "")


def floats(values: Array) -> Array:
    """The values as C takes them: float32, contiguous and aligned."""
    values = np.ascontiguousarray(values, np.float32)
    return values if values.flags.aligned else values.copy()


def optional(values: Array | None) -> Array | bytes:
    """Like `floats`. C takes an empty buffer for an array that is absent."""
    return b"" if values is None else floats(values)


use(os.environ.get(VARIABLE, ""))
