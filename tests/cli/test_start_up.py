"""What a small check loads, which decides how long it takes to start."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.checkpoints import FIXTURES

SCRIPT = """
import json, os, sys
import yaml

already, files, parsed = set(sys.modules), [], []
sys.addaudithook(lambda event, arguments: event == "open" and files.append(str(arguments[0])))
load_all = yaml.load_all
yaml.load_all = lambda *arguments: parsed.append(os.path.relpath(files[-1], "rules")) or load_all(*arguments)

from dtype_lint.__main__ import main

try:
    main()
finally:
    loaded = {
        "modules": sorted(set(sys.modules) - already),
        "rules": parsed,
        "blas_variable": os.environ.get("OPENBLAS_NUM_THREADS"),
    }
    from threadpoolctl import threadpool_info

    loaded["blas_threads"] = [each["num_threads"] for each in threadpool_info() if each["internal_api"] == "openblas"]
    print(json.dumps(loaded), file=sys.stderr)
"""


@pytest.fixture(scope="module")
def loaded():
    command = [sys.executable, "-c", SCRIPT, "check", FIXTURES / "quantized/llama-bf16", "-t", "fp16", "--isolated"]
    env = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    result = subprocess.run(command, capture_output=True, text=True, check=True, cwd=FIXTURES.parent, env=env)
    return json.loads(result.stderr)


def test_it_imports_only_the_libraries_that_it_uses(loaded):
    packages = {name.partition(".")[0] for name in loaded["modules"]} - sys.stdlib_module_names
    needed = {"click", "dtype_lint", "msgspec", "numpy", "simpleeval", "threadpoolctl", "typing_extensions"}
    assert {name for name in packages - needed if not name.startswith(("_", "cython"))} == set()


def test_it_imports_no_optional_feature(loaded):
    features = ("card.", "cases.", "cluster.", "reference.", "repair.fix", "repair.write", "storage.hub", "report.html")
    assert [name for name in loaded["modules"] if name.removeprefix("dtype_lint.").startswith(features)] == []


def test_it_parses_the_pattern_of_no_other_family(loaded):
    patterns = {name.removeprefix("patterns/") for name in loaded["rules"] if name.startswith("patterns/")}
    # The other two go by tensor names alone.
    assert patterns == {"llama.yaml", "gemma4-patch-embedder.yaml", "gemma4-standardize.yaml"}


def test_numpy_starts_no_threads_and_later_libraries_are_not_limited(loaded):
    assert (set(loaded["blas_threads"]) - {1}, loaded["blas_variable"]) == (set(), None)
