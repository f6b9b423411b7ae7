"""Runs the cases that stand beside each shipped rule. `docs/writing-rules.md` describes their format."""

import importlib.util
import json
import shutil

import numpy as np
import pytest

import dtype_lint
from dtype_lint.knowledge.safe_yaml import load_documents
from dtype_lint.knowledge.shipped import CASES_SUFFIX, SHIPPED
from dtype_lint.rulebook.load import Rulebook
from tests.support.adapters import save_adapter
from tests.support.checkpoints import FIXTURES, NUMPY_TYPES, config_of, load, noise, save

CASES = {
    path.name.removesuffix(CASES_SUFFIX): load_documents(path)[0] for path in sorted(SHIPPED.rglob(f"*{CASES_SUFFIX}"))
}


def _tensor(existing, recipe):
    dtype = (
        NUMPY_TYPES[recipe["dtype"]]
        if "dtype" in recipe
        else NUMPY_TYPES["BF16"]
        if existing is None
        else existing.dtype
    )
    if "shape" in recipe:
        existing = noise(*recipe["shape"], dtype=float)
    values = np.array(existing.astype(float) * recipe.get("times", 1))
    if "fill" in recipe:
        values[...] = recipe["fill"]
    for where, value in recipe.get("set", {}).items():
        parts = (part.strip() for part in str(where).split(","))
        values[
            tuple(
                slice(*(int(end) if end else None for end in part.split(":"))) if ":" in part else int(part)
                for part in parts
            )
        ] = value
    return np.asarray(1 / values if recipe.get("invert") else values).astype(dtype)


def _merged(config, changes):
    nested = {
        key: _merged(config.get(key, {}), value) if isinstance(value, dict) else value for key, value in changes.items()
    }
    return config | nested


def _build(case, folder):
    tensors, config = {}, {}
    if "base" in case:
        shutil.copytree(FIXTURES / case["base"], folder)
        tensors, config = load(folder), config_of(folder)
    for pattern, recipe in case.get("tensors", {}).items():
        names = [name for name in tensors if name.endswith(pattern[1:])] if pattern.startswith("*") else [pattern]
        assert names, f"{pattern} matches no tensor"
        for name in names:
            existing = tensors.pop(name) if recipe is None or "shape" not in recipe else None
            if recipe is not None:
                tensors[recipe.get("rename", name)] = _tensor(existing, recipe)
    save(folder, tensors, _merged(config, case.get("config", {})))
    for name, content in case.get("files", {}).items():
        (folder / name).write_text(json.dumps(content))
    if "index" in case:
        weight_map = dict.fromkeys(tensors, "model.safetensors") | case["index"]
        listed = {name: file for name, file in weight_map.items() if file}
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": listed}))
    return folder


def test_every_rule_has_a_case_that_fires_and_one_that_does_not():
    assert CASES.keys() == Rulebook().all().keys()
    for rule, cases in CASES.items():
        assert {"fires" in case for case in cases} == {True, False}, rule


@pytest.mark.parametrize(
    ("rule", "case"),
    [pytest.param(rule, case, id=f"{rule}: {case['name']}") for rule, cases in CASES.items() for case in cases],
)
def test_case(rule, case, tmp_path):
    options = case.get("options", {})
    if options.get("probe") and importlib.util.find_spec("torch") is None:
        pytest.skip("runs in the probe's environment")
    if "reference" in case:
        options = options | {"reference": FIXTURES / case["reference"]}
    if "rule" in case:
        (tmp_path / "rule.yaml").write_text(json.dumps(case["rule"]))
        options = options | {"rules": [tmp_path / "rule.yaml"]}
    source = _build(case, tmp_path / "model")
    if "adapter" in case:
        options = options | {"base": source}
        tensors = {name: _tensor(None, recipe) for name, recipe in case["adapter"]["tensors"].items()}
        source = save_adapter(tmp_path / "adapter", tensors, **case["adapter"]["config"])
    report = dtype_lint.check(source, **options)
    own = [found for found in report.findings if rule in (found.rule, found.pattern)]
    if "fires" not in case:
        assert not own
        assert report.verdict == case["verdict"]
        return
    assert own, report
    assert {key: getattr(own[0], key) for key in case["fires"]} == case["fires"]
    assert "None" not in own[0].message + own[0].how + own[0].fix
    if "module" in case["fires"] and case.get("alone", True):
        elsewhere = [found for found in report.findings if found.severity != "note" and found.evidence != "advisory"]
        assert {found.module for found in elsewhere} <= {case["fires"]["module"]}
