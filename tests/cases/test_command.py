"""`dtype-lint test`, on rules and cases that a user might write."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

from dtype_lint.cases import building
from dtype_lint.cases.schema import parse_case
from tests.support.checkpoints import FIXTURES, QUANTIZED, ROOT, config_of, load, save, save_file
from tests.support.running import cli

RULE = """
id: our-pool
summary: Our pool fails on this family
when: {model_types: [ours], dtype: fp16}
remedy: Use bf16.
sources: [https://example.com/incident]
"""
CASES = """
- name: in fp16
  config: {model_type: ours}
  tensors: {w: {shape: [4, 4]}}
  options: {target: fp16}
  fires: {severity: warning}
- name: in bf16
  config: {model_type: ours}
  tensors: {w: {shape: [4, 4]}}
  options: {target: bf16}
  verdict: unproven
"""
NAN = "tensors: {a.weight: {shape: [4, 4], set: {'1,2': .nan}}}"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A folder with one rule and its cases. No test may leave anything in the temporary folder."""
    for name in ("project/rules", "temporary"):
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    Path("rules/pool.yaml").write_text(RULE)
    Path("rules/pool.cases.yaml").write_text(CASES)
    yield
    assert list((tmp_path / "temporary").iterdir()) == []


def one_case(keys, *arguments, rule="non-finite-value", name="mine"):
    Path(f"{rule}.cases.yaml").write_text(f"- {{name: {name}, {keys}}}")
    return cli("test", f"{rule}.cases.yaml", *arguments)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("paths", [["rules"], ["rules/pool.yaml"], ["rules/pool.cases.yaml", "rules/pool.yaml", "."]])
def test_a_rule_its_cases_or_their_folder_can_be_named(paths):
    result = cli("test", *paths)
    expected = "rules/pool.cases.yaml\n  passed   in fp16\n  passed   in bf16\n\n2 passed, 0 failed\n"
    assert (result.exit_code, result.stdout, result.stderr) == (0, expected, "")


def test_other_rules_come_from_the_given_folder_or_from_the_flag():
    Path("rules/tuning.yaml").write_text("{id: absurd-value, thresholds: {magnitude: 10}}")
    Path("rules/absurd-value.cases.yaml").write_text(
        "- {name: tuned, tensors: {a.weight: {shape: [8, 8], set: {'0,0': 1000}}}, fires: {}}"
    )
    assert cli("test", "rules").exit_code == 0
    assert cli("test", "rules/absurd-value.cases.yaml").exit_code == 1
    assert cli("test", "rules/absurd-value.cases.yaml", "--rules", "rules/tuning.yaml").exit_code == 0


def test_a_case_names_the_check_that_a_patterns_run_should_trip():
    stored = FIXTURES / "release-0.1.0-8f1251b"
    shutil.copy(stored / "rules.yaml", "mine.yaml")
    for check, exit_code in (("activation-overflow", 0), ("norm-overflow", 1)):
        keys = f"base: model, options: {{target: fp16}}, fires: {{rule: {check}, module: model.blocks.0.mlp_out}}"
        assert one_case(keys, "--fixtures", stored, rule="mine").exit_code == exit_code


def test_the_shipped_cases_find_their_bases_through_the_flag():
    rule = ROOT / "rules/checks/non-finite-value.yaml"
    assert cli("test", rule, "--fixtures", FIXTURES).exit_code == 0
    result = cli("test", rule)
    assert (result.exit_code, "or under --fixtures" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        (f"{NAN}, fires: {{severity: note}}", 'expected severity "note", found "error"'),
        (f"{NAN}, fires: {{}}, verdict: pass", "expected the verdict pass, found fail: error[non-finite-value]"),
        (f"{NAN}, verdict: fail", "expected no finding of non-finite-value, found error[non-finite-value]"),
        ("tensors: {a: {shape: [4]}}, fires: {}", "expected a finding of non-finite-value, found no finding"),
        (
            "tensors: {a: {shape: [4]}}, options: {target: fp16}, verdict: pass",
            "expected the verdict pass, found unproven: ",
        ),
        (
            "tensors: {a.bias: {shape: [4], fill: .nan}, b.bias: {shape: [4], fill: .nan}}, fires: {module: a}",
            "expected no fault in another module",
        ),
    ],
)
def test_a_failing_case_says_what_was_expected_and_what_was_found(keys, reason):
    result = one_case(keys)
    assert (result.exit_code, result.stdout.endswith("\n0 passed, 1 failed\n")) == (1, True)
    assert f"  failed   mine\n             {reason}" in result.stdout


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("tensor: {}", "unknown key `tensor`. Did you mean tensors?"),
        ("tensors: {a: {shape: [2], fil: 1}}", "tensors.a: unknown key `fil`. Did you mean fill?"),
        ("tensors: [a]", "tensors: expected `object`"),
        ("tensors: {a: {shape: [-1]}}", "tensors.a.shape[0]: expected `int` >= 0"),
        ("tensors: {a: {shape: [100000, 100000]}}", "past the limit of 50,000,000 new values"),
        ("tensors: {a: {shape: [0, 99999999999999999999]}}", "past the limit of 50,000,000"),
        ("tensors: {a: {shape: [30000000]}, b: {shape: [30000000]}}", "tensors.b.shape: [30000000] takes"),
        ("adapter: {tensors: {a: {shape: [100000, 100000]}}}", "adapter.tensors.a.shape"),
        ("adapter: {tensors: {a: {fill: 1}}}", "adapter.tensors.a: a new tensor needs a `shape`"),
        ("tensors: {a: {shape: [2], set: {2: 1}}}", "tensors.a.set: 2 is not an index into shape [2]"),
        ("tensors: {a: {shape: [2], set: {'0,0': 1}}}", "'0,0' is not an index into shape [2]"),
        ("tensors: {a: {shape: [2], set: {'::0': 1}}}", "'::0' is not an index into shape [2]"),
        ("tensors: {a: {shape: [2], set: {'5:9': 1}}}", "'5:9' selects nothing in shape [2]"),
        ("tensors: {a: {shape: [2], set: {'exit(0)': 1}}}", "'exit(0)' is not an index"),
        ("tensors: {a: {shape: [2], dtype: bf16}}", "unknown dtype `bf16`. Did you mean BF16"),
        ("tensors: {a: {shape: [2], dtype: U8, fill: 256}}", "U8 holds only 0 to 255"),
        ("tensors: {a: {shape: [2], dtype: I32, fill: .nan}}", "I32 holds only"),
        ("tensors: {a: {times: 2}}", "tensors.a: there is no such tensor"),
        ("tensors: {a: null}", "tensors.a: there is no such tensor"),
        ("tensors: {'*bias': null}", "no tensor's name ends like this"),
        ("tensors: {ax: {shape: []}, bx: {shape: []}, '*x': {rename: c}}", "2 tensors match"),
        ("base: absent", "base: absent is not a folder"),
        ('base: "a\\0b"', "is not a folder"),
        ("reference: owner/name", "reference: owner/name is not a folder"),
        (f"{NAN}, options: {{reference: owner/name}}", "owner/name: no such file or folder"),
        ("options: {tagret: fp16}", "options: unknown key `tagret`. Did you mean target"),
        ("options: {probe: 'no'}", "options.probe: expected `bool`"),
        ("options: {scheduler: 'localhost:1'}", "takes no scheduler"),
        ("options: {target: fp17}", "fp17"),
        ("fires: {severty: error}", "fires: unknown key `severty`. Did you mean severity?"),
        ("fires: {severity: fatal}", "fires.severity: invalid enum value 'fatal'"),
        ("rule: {id: x, flw: []}", "rule: unknown key `flw`"),
        ("files: {../../../escaped.json: {}}", "leads outside the model's folder"),
        ("files: {config.json/inner.json: {}}", "files.config.json/inner.json: cannot be written"),
    ],
)
def test_a_mistake_names_the_file_the_case_and_the_cause(keys, cause):
    result = one_case(f"{keys}, verdict: pass")
    [line] = result.stderr.splitlines()
    assert (result.exit_code, line.startswith("error: non-finite-value.cases.yaml: case 'mine': ")) == (2, True), line
    assert cause in line


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no cases found"),
        ("[]", "no cases found"),
        ("name: alone", "expected a list of cases"),
        ("- words", "case number 1: expected `object`"),
        ("- {verdict: pass}", "case number 1: missing key `name`"),
        ("- {name: idle}", "case 'idle': it expects nothing"),
        ("- !!python/object/apply:exit [0]", "are not allowed"),
    ],
)
def test_a_bad_file_stops_the_command_before_any_case_is_run(text, cause):
    Path("rules/zero-run.cases.yaml").write_text(text)
    result = cli("test", "rules")
    assert (result.exit_code, result.stdout, cause in result.stderr) == (2, "", True), result.stderr


def test_finding_no_cases_or_no_rule_is_an_error():
    Path("rules/pool.cases.yaml").rename("stray.cases.yaml")
    for path, cause in (
        ("rules", "no cases found"),
        ("rules/pool.yaml", "They go in rules/pool.cases.yaml"),
        ("absent", "no such file or folder"),
        ("", "the path is empty"),
        ("stray.cases.yaml", "no rule is called `stray`"),
    ):
        result = cli("test", path)
        assert (result.exit_code, cause in result.stderr) == (2, True), result.stderr


def test_a_case_that_needs_the_probe_is_not_run_without_torch(monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *more: None if name == "torch" else find_spec(name))
    alone = one_case(f"{NAN}, options: {{probe: true}}, fires: {{}}")
    assert (alone.exit_code, alone.stderr) == (2, "error: no case could be run\n")
    assert "  not run  mine\n             --probe needs torch" in alone.stdout
    with_others = cli("test", ".")
    assert (with_others.exit_code, with_others.stdout.splitlines()[-1]) == (0, "2 passed, 0 failed, 1 not run")


def test_the_command_needs_neither_pytest_nor_torch():
    script = "import sys; sys.modules.update(pytest=None, torch=None); from dtype_lint.cli import main; main()"
    result = subprocess.run([sys.executable, "-c", script, "test", "rules"], capture_output=True, check=False)
    assert (result.returncode, result.stderr) == (0, b"")


def test_a_name_cannot_steer_the_terminal_or_the_ci_runner():
    result = one_case(f"{NAN}, fires: {{}}", name=r'"{0} \e[2J\n::error::x ##[group]"')
    assert result.stdout.splitlines()[1] == r"  passed   {0} \x1b[2J\n::error::x ##\[group]"


def test_nothing_is_written_through_a_link_or_to_an_absolute_name():
    """A snapshot in the Hub cache is a folder of links like this."""
    blobs = Path(shutil.copytree(QUANTIZED / "llama-bf16", "blobs")).absolute()
    Path("base").mkdir()
    for blob in blobs.iterdir():
        Path("base", blob.name).symlink_to(blob)
    before = contents(blobs)
    changes = "config: {extra: 1}, tensors: {model.norm.weight: {set: {0: .inf}}}, files: {generation_config.json: {}}"
    assert one_case(f"base: base, {changes}, fires: {{module: model.norm}}").exit_code == 0
    assert one_case(f"files: {{'{blobs}/new.json': {{}}}}, verdict: pass").exit_code == 2
    assert contents(blobs) == before


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda base: (base / "loop").symlink_to(base.absolute()), "base/loop cannot be copied"),
        (lambda base: os.mkfifo(base / "pipe"), "base/pipe cannot be copied"),
        (lambda base: os.truncate(base / "model.safetensors", 2 << 30), "larger than the limit of 1 GiB"),
        (lambda base: os.truncate(base / "model.safetensors", 20), "model.safetensors: truncated"),
        (lambda base: (base / "config.json").write_text("{"), "config.json"),
        (lambda base: shutil.copy(base / "model.safetensors", base / "old.safetensors"), "`a` is in both"),
        (lambda base: os.renames(base / "model.safetensors", base / "vae/model.safetensors"), "all in subfolders"),
    ],
)
def test_a_base_that_cannot_be_used(spoil, cause):
    spoil(save(Path("base"), {"a": np.ones(4, np.float32)}, {}))
    result = one_case("base: base, config: {b: 1}, tensors: {a: {times: 2}}, verdict: pass")
    assert (result.exit_code, "case 'mine'" in result.stderr, cause in result.stderr) == (2, True, True), result.stderr


def test_a_sharded_base_keeps_a_true_index():
    llama = QUANTIZED / "llama-bf16"
    save(Path("base"), load(llama), config_of(llama), shards=3)
    changes = "base: base, tensors: {lm_head.weight: null, model.norm.weight: {rename: b}, c: {shape: [2]}}"
    assert one_case(f"{changes}, verdict: fail", rule="index-mismatch").exit_code == 0
    assert one_case(f"{changes}, index: {{c: null}}, fires: {{}}", rule="index-mismatch").exit_code == 0


def test_recipes_change_only_what_they_name():
    large = np.int64([2**60 + 1])
    save_file(Path("base/model.safetensors"), {"a": np.float32([[1, 2], [4, 8]]), "b": large}, {"format": "mlx"})
    Path("base/config.json").write_text('{"inner": {"x": 1}, "flat": null}')
    recipes = {"a": {"times": 2, "set": {"1,:1": 0}, "invert": True, "dtype": "F16"}, "b": {"rename": "c"}}
    config = {"inner": {"y": 2}, "flat": {"z": 3}}
    case = parse_case({"name": "n", "base": "base", "tensors": recipes, "config": config, "fires": {}})
    building.build_model(case, Path(), Path("built"))
    with safe_open("built/model.safetensors", "numpy") as built:
        assert (built.metadata(), built.keys(), built.get_tensor("c")) == ({"format": "mlx"}, ["a", "c"], large)
        np.testing.assert_array_equal(built.get_tensor("a"), np.float16([[0.5, 0.25], [np.inf, 0.0625]]), strict=True)
    assert json.loads(Path("built/config.json").read_text()) == {"inner": {"x": 1, "y": 2}, "flat": {"z": 3}}
