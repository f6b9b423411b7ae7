"""A row that fails or warns tells its reader what to do, and a card can be for a GPU and an engine."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt

import dtype_lint
from dtype_lint.card.lines import REMEDY, as_row
from dtype_lint.card.readme import without_section
from dtype_lint.card.remedy import what_to_do
from dtype_lint.results.repairs import Repair
from tests.support.checkpoints import FIXTURES, QUANTIZED, edited
from tests.support.reports import finding, report
from tests.support.running import cli

REPAIRABLE = finding(fix="Repair it:\n  dtype-lint fix /home/me/model --prompt private\nOr use bf16.", repair=0)


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(FIXTURES / "gemma4-patch-embedder", tmp_path / "private" / "model")


def remedies(section):
    return {row.dtype: row.reason.partition(REMEDY)[2] for row in filter(None, map(as_row, section.splitlines()))}


def follow(card, dtype, folder, monkeypatch):
    """Run the row's `fix` command as it is displayed, in another copy of the model. Return the new folder."""
    monkeypatch.chdir(shutil.copytree(card.parent, folder))
    row = MarkdownIt().enable("table").render(card.read_text()).partition(f"<td>{dtype}</td>")[2]
    _, *words = shlex.split(re.search(r"<code>(dtype-lint fix .*?)</code>", row)[1])
    assert cli(*words).exit_code == 0
    return words[words.index("--output-dir") + 1]


def test_the_command_of_a_failing_row_works_for_a_reader(model, tmp_path, monkeypatch):
    section = cli("card", model, "--keep-fp32", "a|b", "--attention", "eager").stdout
    assert [dtype for dtype, remedy in remedies(section).items() if remedy] == ["fp16"]
    assert ("private" in section, "--attention eager --keep-fp32 'a\\|b'`" in section) == (False, True)
    repaired = follow(model / "README.md", "fp16", tmp_path / "download", monkeypatch)
    assert dtype_lint.check(repaired, "fp16").verdict == "pass"


def test_an_estimate_is_asked_for(tmp_path, monkeypatch):
    scale = "model.layers.0.mlp.down_proj.weight_scale"
    export = edited(QUANTIZED / "ct-nvfp4", tmp_path / "export", lambda tensors: tensors[scale].put(0, np.nan))
    assert "--unsafe-fixes" in remedies(cli("card", export).stdout)["NVFP4"]
    assert not dtype_lint.check(follow(export / "README.md", "NVFP4", tmp_path / "download", monkeypatch)).fails()


@pytest.mark.parametrize(
    ("source", "name"),
    [("private/name", "."), ("s3://private/model", "."), ("s3://private/vae.safetensors", "vae.safetensors")],
)
def test_the_command_does_not_say_where_the_source_was(source, name):
    failed = report("fail", REPAIRABLE, source=source, repairs=[Repair(kind="rescale", summary="", edits=[])])
    command = f"dtype-lint fix {name} --target fp16 --output-dir ../repaired-fp16"
    assert what_to_do(failed, {}, str) == f"Repair it: `{command}` (run in the model's folder). Or use bf16."


@pytest.mark.parametrize(
    ("options", "kind", "has_command"),
    [
        ({"prompt": "0123"}, "rescale", False),
        ({"rules": ["the pattern mine is added"]}, "rescale", False),
        ({"reference": "local:original"}, "estimate", False),
        ({"reference": "local:original"}, "correction", True),
        ({"reference": "owner/original"}, "estimate", True),
    ],
)
def test_no_command_is_given_that_needs_what_only_the_author_has(options, kind, has_command):
    text = what_to_do(report("fail", REPAIRABLE, repairs=[Repair(kind=kind, summary="", edits=[])]), options, str)
    assert ("--target" in text, "The author can" in text, "local:" in text) == (has_command, not has_command, False)


@pytest.mark.parametrize("fix", ["", "Load it so:\n  load('/home/me/model')"])
def test_a_finding_with_code_or_with_no_remedy_gives_the_command_that_shows_it(fix):
    text = what_to_do(report("warn", finding(severity="warning", fix=fix)), {}, str)
    assert ("`dtype-lint check . --target fp16`" in text, "home" in text) == (True, False)


def test_words_added_to_a_remedy_are_kept(model):
    card = cli("card", model).stdout.replace(REMEDY, f"{REMEDY}Ask me. ")
    (readme := model / "README.md").write_text(card)
    assert (cli("card", model).exit_code, readme.read_text()) == (2, card)
    assert b"Ask me." in without_section(card.encode())


def test_a_stamped_card_from_before_the_remedies_is_checked_and_replaced(model):
    old = (Path(__file__).parent / "card_without_remedies.md").read_text()
    (readme := model / "README.md").write_text(f"Above\n\n{old}\nBelow\n")
    assert cli("card", model, "--check").exit_code == 0
    section = cli("card", model).stdout
    assert readme.read_text() == f"Above\n\n{section}\nBelow\n"


def test_a_card_states_its_gpu_and_engine_and_check_uses_them_again(model):
    section = cli("card", model, "--gpu", "Tesla t4 `<", "--engine", "vLLM==0.19.0").stdout
    assert "The verdicts are for serving with `--gpu T4` and `--engine vllm@0.19.0`." in section
    assert ("| bf16 | **warn** |" in section, bool(remedies(section)["bf16"])) == (True, True)
    assert cli("card", model, "--check").exit_code == 0
    assert cli("card", model, "--check", "--gpu", "t4", "--engine", "vllm@0.19.0").exit_code == 0
    assert "another --gpu" in cli("card", model, "--check", "--gpu", "h100").stderr
    assert "another --engine" in cli("card", model, "--check", "--engine", "sglang").stderr
    assert cli("card", model, "--gpu", "t4,h100").exit_code == 2
