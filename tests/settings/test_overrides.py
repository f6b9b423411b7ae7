"""One config for many exports: globs in `sources`, and [[overrides]]."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from junitparser import JUnitXml

from tests.support import small_language_model as small
from tests.support.checkpoints import FIXTURES, noise, save, with_value
from tests.support.hub_server import REPO
from tests.support.running import cli

TENSORS = {"a.weight": with_value(noise(4, 4), 0, 1e5), "c.weight": noise(4, 4) * 1e-9}
ALL = 'sources = ["exports/*"]\n'


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    # The brackets must not be read as part of a glob.
    for name in ("big-fp8", "big-nvfp4", "small-fp8"):
        save(tmp_path / "team [1]/exports" / name, TENSORS)
    monkeypatch.chdir(tmp_path / "team [1]")


def configure(*tables):
    Path("dtype-lint.toml").write_text("\n[[overrides]]\n".join(tables))


def reports(*arguments):
    result = cli("check", "--output-format", "json", *arguments)
    assert result.exit_code in (0, 1), result.output
    return json.loads(result.stdout)["reports"]


def column(field, *arguments):
    return [report[field] for report in reports(*arguments)]


def refusal(*arguments):
    result = cli("check", *arguments)
    assert (result.exit_code, "crashed" in result.stderr) == (2, False), result.output
    return result.stderr


@pytest.mark.parametrize("glob", ["exports/*", "./exports/*/", "exports/**", "exports/**/", "**/[bs]*-*"])
def test_a_glob_finds_each_export_once_and_nothing_else(glob):
    for stray in ("README.md", ".DS_Store", "reports/junit.xml", "big-fp8/logs/run.log"):
        Path("exports", stray).parent.mkdir(exist_ok=True)
        Path("exports", stray).write_text("text")
    Path("exports/.cache").mkdir()
    for folder in Path("exports").glob("*-*"):
        (folder / "config.json").write_text("{}")
    configure(f'sources = ["{glob}", "exports/big-fp8/"]')
    assert column("source") == ["exports/big-fp8", "exports/big-nvfp4", "exports/small-fp8"]


def test_a_folder_of_weights_with_no_config_is_checked_even_if_it_has_subfolders():
    Path("exports/big-fp8/logs").mkdir()
    configure('sources = "exports/**/"')
    assert column("source") == ["exports/big-fp8", "exports/big-nvfp4", "exports/small-fp8"]


@pytest.mark.parametrize(
    "make",
    [
        lambda: Path("exports/new").mkdir(),
        lambda: Path("exports/new").symlink_to("absent"),
        lambda: Path("exports/new.gguf").write_text("GGUF"),
        lambda: (Path("exports/new").mkdir(), Path("exports/new/config.json").write_text("{}")),
        lambda: (Path("exports/new").mkdir(), Path("exports/new/pytorch_model.bin").write_text("PK")),
    ],
)
def test_an_export_that_cannot_be_read_stops_the_gate(make):
    make()
    configure(ALL)
    assert "error: exports/new" in refusal()


def test_a_path_that_exists_wins_over_its_reading_as_a_glob():
    for name in ("v[12]", "v1"):
        save(Path(name), TENSORS)
    configure('sources = "v[12]"', 'sources = "v[12]"\ntarget = "nvfp4"')
    assert (column("source"), column("target", "v[12]", "v1")) == (["v[12]"], ["nvfp4", "bf16"])


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (['sources = ["exports/*", "exprots/*"]'], "`exprots/*` in `sources` matches no checkpoint"),
        (['sources = "*.toml"'], "`*.toml` in `sources` matches no checkpoint"),
        ([ALL, 'sources = ["exports/big-*", "exports/tiny-*"]'], "override 1: `exports/tiny-*` matches none"),
        (['sources = "exports/big-*"', 'sources = "exports/small-fp8"'], "`exports/small-fp8` matches none"),
        ([ALL, ALL, 'gpu = "t4"'], "override 2: it needs `sources`"),
        ([ALL, ALL + 'output-format = "json"'], "`output-format` cannot differ by source"),
        ([ALL, ALL + 'gpus = "t4"'], "override 1: unknown key `gpus`. Did you mean gpu?"),
        ([ALL, ALL + 'dtype = "fp16"'], "Did you mean target?"),
        ([ALL, ALL + "[[overrides.overrides]]"], "cannot hold overrides"),
        ([ALL + "[overrides]\n" + ALL], "two brackets"),
        (["[tool.dtype-lint]", ALL], "write [[tool.dtype-lint.overrides]]"),
        ([ALL, ALL + 'scheduler = "tcp://head-node.invalid:8786"'], "name this file with --config"),
        ([ALL, ALL + 'reference = "https://models.invalid/a.safetensors"'], "may not name a URL"),
        ([ALL, ALL + 'base = "s3://bucket/a"'], "may not name a URL"),
        ([ALL, 'sources = "exports/small-*"\ngpu = "h1000"'], "unknown GPU"),
        ([ALL, 'sources = "exports/small-*"\ntarget = "fp17"'], "fp17"),
        ([ALL, 'sources = "exports/small-*"\nrevision = "v2"'], "applies only to a source on the Hub"),
    ],
)
def test_a_mistake_is_found_before_any_scan(tables, message, monkeypatch):
    monkeypatch.setattr("dtype_lint.api.survey", lambda *_, **__: pytest.fail("the scan began"))
    configure(*tables)
    assert message in refusal()


def test_later_overrides_win_and_a_flag_beats_them_all():
    configure(
        ALL + 'target = "bf16"\ngpu = "a100"',
        'sources = "exports/big-*"\ntarget = "fp32"\ngpu = "l4"',
        'sources = "exports/*-fp8"\ntarget = "fp16"',
    )
    assert column("target") == ["fp16", "fp32", "fp16"]
    assert [gpu.split()[0] for gpu in column("gpu")] == ["L4", "L4", "A100"]
    assert column("target", "-t", "nvfp4") == ["nvfp4"] * 3


@pytest.mark.parametrize(("newline", "encoding"), [("\r\n", "utf-8-sig"), ("\r\n", "utf-16"), ("\r", "utf-8")])
def test_a_config_as_other_editors_save_it(newline, encoding):
    text = ALL + '[[overrides]]\nsources = "exports/small-*"\ntarget = "fp32"\n'
    Path("dtype-lint.toml").write_text(text, encoding, newline=newline)
    assert column("target") == ["bf16", "bf16", "fp32"]


def test_selectors_add_up():
    configure(
        ALL + 'target = "fp16"\nignore = "cast-overflow"',
        'sources = "exports/small-*"\nper-module-ignores = {c = "cast"}',
    )
    assert column("silenced") == [1, 1, 2]


def test_an_override_applies_to_a_named_source_in_any_spelling(monkeypatch):
    configure('sources = "absent/*"', 'sources = "exports/small-*"\ntarget = "nvfp4"', 'sources = "absent/*"')
    Path("latest").symlink_to("exports/small-fp8")
    spellings = ["./exports/small-fp8/", Path("exports/small-fp8").absolute(), "exports/small-fp8/model.safetensors"]
    assert column("target", *spellings, "exports/big-fp8", "latest") == [*["nvfp4"] * 3, "bf16", "bf16"]
    monkeypatch.chdir("exports/small-fp8")
    assert column("target", ".") == ["nvfp4"]


def test_an_override_applies_to_a_repo_on_the_hub(hub):
    configure(f'sources = "hf://{REPO}"', f'sources = "{REPO[:-2]}*"\ntarget = "fp32"')
    assert column("target") == ["fp32"]


def test_each_source_has_its_own_gate():
    top = ALL + 'target = "fp16"\nselect = "cast-underflow"'
    configure(top, 'sources = "exports/small-*"\nfail-on = "warning"')
    assert cli("check", "-o", "junit.xml").exit_code == 1
    assert [bool(suite.failures) for suite in JUnitXml.fromfile("junit.xml")] == [False, False, True]
    assert [cli("check", *words).exit_code for words in (["exports/big-fp8"], ["--fail-on", "error"])] == [0, 0]
    configure(top + '\nfail-on = "warning"', 'sources = "exports/small-*"\nexit-zero = true')
    assert [cli("check", *words).exit_code for words in ([], ["exports/small-fp8"])] == [1, 0]


def test_an_override_brings_its_own_rules():
    save(Path("exports/small-fp8"), {"a.weight": with_value(noise(4, 4, dtype=np.float32), 0, 1e5)})
    Path("strict.yaml").write_text("id: absurd-value\nthresholds: {magnitude: 1000}")
    configure(ALL + 'target = "fp32"', 'sources = "exports/small-*"\nrules = "strict.yaml"')
    assert [[finding["rule"] for finding in found] for found in column("findings")] == [[], [], ["absurd-value"]]
    for flag in ("-o", "--write-baseline"):
        assert "also uses" in refusal("exports/big-fp8", flag, "strict.yaml")


def test_no_report_replaces_an_overrides_baseline_or_a_matched_models_file():
    Path("accepted.json").write_text('{"baseline_version": 1, "sources": {}}')
    Path("exports/small-fp8/notes.txt").write_text("mine")
    configure(ALL, 'sources = "exports/small-*"\nbaseline = "accepted.json"')
    assert "also uses" in refusal("-o", "junit.xml", "-o", "accepted.json")
    assert "model's own files" in refusal("-o", "junit.xml", "-o", "exports/small-fp8/notes.txt")


def test_fix_takes_the_overrides_of_its_source():
    shutil.copytree(FIXTURES / "gemma4-patch-embedder", "exports/vision")
    configure(
        ALL + 'target = "bf16"\ngpu = ["a100", "h100"]', 'sources = "exports/vision"\ntarget = "fp16"\ngpu = "t4"'
    )
    fix = ["--output-dir", "out", "--dry-run", "--output-format", "json"]
    before = json.loads(cli("fix", "exports/vision", *fix).stdout)["before"]
    assert (before["target"], before["gpu"]) == ("fp16", "T4 (sm75)")
    assert "choose one of the GPUs a100, h100" in cli("fix", "exports/big-fp8", *fix).stderr


@pytest.mark.parametrize("named", [(), ("linked/run/fp8",), ("./linked/run/fp8/",)])
def test_an_override_applies_through_a_linked_folder(named):
    save(Path("store/run7/fp8"), TENSORS)
    Path("linked").mkdir()
    Path("linked/run").symlink_to("../store/run7")
    configure('sources = ["linked/*/fp8"]', 'sources = ["linked/r*"]\ntarget = "fp16"')
    [report] = reports(*named)
    assert (report["target"], "store" in report["source"]) == ("fp16", False)


def test_a_new_export_does_not_borrow_the_baseline_of_the_only_old_one():
    configure('sources = ["exports/small-*"]\ntarget = "fp16"\nbaseline = "baseline.json"')
    assert cli("check", "--write-baseline", "baseline.json").exit_code == 0
    shutil.copytree("exports/small-fp8", "exports/small-new")
    assert [cli("check", f"exports/small-{name}").exit_code for name in ("fp8", "new")] == [0, 1]
    fixes = [cli("fix", f"exports/small-{name}", "--output-dir", "out") for name in ("fp8", "new")]
    assert [fix.exit_code for fix in fixes] == [0, 1]


def test_shared_rows_say_which_target_they_are_about():
    lines = cli("check", "exports/big-fp8", "exports/small-fp8", "-t", "fp16,fp32").stdout.splitlines()
    assert "exports/big-fp8, exports/small-fp8 under fp32 (pass)" in lines


def test_an_accepted_nan_does_not_let_the_rest_of_the_run_through():
    tensors = small.tensors()
    tensors["model.layers.0.mlp.up_proj.weight"][0, 0] = np.nan
    model = small.write(Path("nan"), tensors)
    assert cli("check", model, "--write-baseline", "baseline.json").exit_code == 0
    gates = [cli("check", model, "--baseline", "baseline.json", "--fail-on", gate) for gate in ("warning", "unproven")]
    assert [gate.exit_code for gate in gates] == [0, 1]


def test_an_entry_is_not_stale_if_its_rule_was_not_checked():
    tensors = small.tensors()
    original = small.write(Path("original"), tensors)
    tensors["model.layers.0.mlp.up_proj.weight"] *= 3
    changed = small.write(Path("changed"), tensors)
    assert cli("check", changed, "--reference", original, "--write-baseline", "baseline.json").exit_code == 0
    options = (changed, "--baseline", "baseline.json")
    assert column("unmatched_baseline_entries", *options) == [[]]
    assert column("unmatched_baseline_entries", *options, "--reference", changed) != [[]]


@pytest.mark.parametrize("command", [["check"], ["fix", "exports/big-fp8", "--output-dir", "out"]], ids=str)
@pytest.mark.parametrize("key", ["gpu", "engine", "target", "ignore"])
def test_an_unknown_name_in_a_config_is_traced_to_it(key, command):
    configure(ALL, f'sources = "exports/big-*"\n{key} = "zzz"')
    result = cli(*command)
    assert (result.exit_code, "zzz" in result.stderr, "dtype-lint.toml" in result.stderr) == (2, True, True)
