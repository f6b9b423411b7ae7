"""What pyproject.toml cannot say: the optional C extension, and the rules inside the package."""

import sysconfig
from pathlib import Path

from setuptools import Extension, find_packages, setup

SOURCES = Path("dtype_lint/numerics/kernels/c")
KERNELS = Extension(
    "dtype_lint.numerics.kernels._native",
    sources=sorted(path.as_posix() for path in SOURCES.glob("*.c")),
    depends=sorted(path.as_posix() for path in SOURCES.glob("*.h")),
    define_macros=[("Py_LIMITED_API", "0x030B0000")],
    py_limited_api=True,
    # Without contraction, the compiler rounds where the source does, and so where numpy does.
    extra_compile_args=["-std=gnu11", "-O3", "-g0", "-ffp-contract=off", "-fvisibility=hidden"],
    # Where it cannot be compiled, the numpy kernels run instead.
    optional=True,
)
# Free-threaded Python lacks the stable ABI that the extension is written for, and setuptools refuses such a wheel.
HAS_STABLE_ABI = not sysconfig.get_config_var("Py_GIL_DISABLED")

setup(
    packages=[*find_packages(include=["dtype_lint", "dtype_lint.*"]), "dtype_lint.rules"],
    package_dir={"dtype_lint.rules": "rules"},
    package_data={
        "dtype_lint": ["py.typed"],
        "dtype_lint.observe.media": ["speech.flac"],
        "dtype_lint.report": ["templates/*"],
        "dtype_lint.rules": ["**/*"],
    },
    include_package_data=False,
    ext_modules=[KERNELS] if HAS_STABLE_ABI else [],
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if HAS_STABLE_ABI else {},
)
