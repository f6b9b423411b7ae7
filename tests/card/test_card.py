import json
import re
import shutil

import numpy as np
import pytest

import dtype_lint
from dtype_lint.card.lines import END, START, rows_of, unescaped
from dtype_lint.card.section import make_section
from dtype_lint.results.findings import Coverage, Skipped, TensorCounts
from tests.support.checkpoints import FIXTURES, QUANTIZED, config_of, edited, load, noise, save
from tests.support.reports import finding, report
from tests.support.running import cli

BEFORE = b"---\r\nlicense: mit  # a comment\r\n---\r\n# Caf\xe9\r\n"
# As commit 5d4e961 wrote it for this fixture.
FIRST_RELEASE = (
    "<!-- dtype-lint:start -->\n"
    "## Dtype compatibility\n"
    "\n"
    "| Dtype | Verdict | Reason | Headroom | How it was checked |\n"
    "| --- | --- | --- | --- | --- |\n"
    "| fp16 | **fail** | patch_dense ch1215 exceeds 65504 under fp16 (71151, 1.09x the limit) | - | every"
    " stored value, bounds (2 sites proved) |\n"
    "| bf16 | **pass** | every stored value fits | - | every stored value |\n"
    "| FP8 | **pass** | every stored value fits | - | every stored value, simulated scaling |\n"
    "| NVFP4 | **pass** | every stored value fits | - | every stored value, simulated scaling |\n"
    "\n"
    "A verdict is about overflow, NaN and broken scales, and not about accuracy.\n"
    "Checked by dtype-lint 0.1.0. Weights and config: `sha256:e1a9895cc2025149547d94e898a48488be1cfef9d38"
    "bac48b05bf17cee2efb5c`\n"
    "<!-- dtype-lint:end -->\n"
)


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(FIXTURES / "gemma4-patch-embedder", tmp_path / "model")


def test_the_table(model):
    rows = [line.split(" | ") for line in cli("card", model).stdout.splitlines() if "**" in line]
    assert [row[:2] for row in rows] == [
        ["| fp16", "**fail**"],
        ["| bf16", "**pass**"],
        ["| FP8", "**pass**"],
        ["| NVFP4", "**pass**"],
    ]
    assert "patch_dense ch1215" in rows[0][2]


def test_an_unproven_row_gives_the_reasons_of_the_open_questions():
    file = QUANTIZED / "ct-nvfp4/model.safetensors"
    [row] = [row for row in rows_of(cli("card", file).stdout) if row.dtype == "NVFP4"]
    reasons = [asked.reason for asked in dtype_lint.check(file, "nvfp4").questions.values() if asked.state == "open"]
    assert (row.verdict, unescaped(row.reason)) == (
        "unproven",
        f"no fault found, but {'; '.join(reasons)}",
    )


def test_only_the_section_changes_and_a_second_run_changes_nothing(model):
    readme = model / "README.md"
    readme.write_bytes(BEFORE)
    readme.chmod(0o640)
    cli("card", model)
    readme.write_bytes(first := readme.read_bytes() + b"\r\nAfter.  ")
    stamp = readme.stat().st_mtime_ns
    cli("card", model)
    assert (readme.read_bytes(), readme.stat().st_mtime_ns, readme.stat().st_mode & 0o777) == (first, stamp, 0o640)
    save(model, {"m.weight": noise(4, 16)})
    cli("card", model)
    second = readme.read_bytes()
    assert (second != first, second.startswith(BEFORE), second.endswith(b"-->\r\n\r\nAfter.  ")) == (True, True, True)
    assert second.count(b"\n") == second.count(b"\r\n")
    assert sorted(path.name for path in model.iterdir()) == ["README.md", "config.json", "model.safetensors"]


def test_check_sees_changed_weights_and_verdicts_but_not_versions_or_line_endings(model, monkeypatch):
    readme = model / "README.md"
    assert (cli("card", model, "--check").exit_code, readme.exists()) == (1, False)
    cli("card", model)
    written = readme.read_text()
    monkeypatch.setattr("dtype_lint.card.section.__version__", "9.9")
    (model / "config.json").write_text(json.dumps(config_of(model), indent=8), newline="\r\n")
    assert cli("card", model, "--check").exit_code == 0

    readme.write_text(written.replace("**fail**", "**pass**"))
    assert "fp16 was pass and is now fail" in cli("card", model, "--check").stderr
    readme.write_text(written)
    tensors = load(model)
    tensors["model.vision_embedder.patch_ln2.bias"][0] = 1
    result = cli("card", save(model, tensors), "--check")
    assert (result.exit_code, "have changed" in result.stderr, readme.read_text()) == (1, True, written)


@pytest.mark.parametrize(
    "example",
    [
        f"```md\n{START}\nmine\n{END}\n```\n",
        f"~~~~\n~~~\n{START}\nmine\n{END}\n~~~~\n",
        f"1. Paste this:\n   ```\n   {START}\n   mine\n   {END}\n   ```\n",
        f"Paste this:\n\n    {START}\n    mine\n    {END}\n",
        f"It goes between `{START}` and ``{END}``.\n",
        f"Use `{START}\nmine\n{END}` here\n",
        f"<pre>\n{START}\n\nmine\n{END}\n</pre>\n",
        f"<code>{START}</code> mine <code>{END}</code>\n",
        f"---\nnote: |\n  {START}\n  mine\n  {END}\n---\n# Title\n",
        "---\nwidget: |\n  ```python\n---\n<!-- closed -->\nA lone `, <code> and <!-- in prose.\n<pre-trained>\n",
    ],
)
def test_markers_in_code_are_only_an_example(example, model):
    (readme := model / "README.md").write_text(example)
    section = cli("card", model).stdout
    assert (cli("card", model).exit_code, readme.read_text()) == (0, f"{example}\n{section}")


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "text", [f"Above\n{START}{END}\nBelow\n", f"Above{START} {END}Below\n", f"Above\n{FIRST_RELEASE}Below\n"]
)
def test_markers_are_found_however_the_lines_are_broken(text, newline, model):
    (readme := model / "README.md").write_text(text, newline=newline)
    section = cli("card", model).stdout
    assert readme.read_bytes() == f"Above\n{section}Below\n".replace("\n", newline).encode()
    assert cli("card", model, "--check").exit_code == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"The table goes between {START} and, mind you, {END}.\n", "'and, mind you,'"),
        (f"<kbd>{START}</kbd> mine <kbd>{END}</kbd>\n", "did not write"),
        (f"{START}\n- fp16: works for me\n{END}\n", "works for me"),
        (FIRST_RELEASE.replace("A verdict", "My own remark.\nA verdict"), "My own remark."),
        ("# Title\n<!-- todo\n", "<!-- on line 2 is never closed"),
        ("<pre>\ncode\n", "<pre on line 1 is never closed"),
    ],
)
def test_a_readme_that_would_lose_text_or_hide_the_table_is_left_alone(text, cause, model):
    (readme := model / "README.md").write_text(text)
    result = cli("card", model)
    assert (result.exit_code, cause in result.stderr, readme.read_text()) == (2, True, text)


def test_every_line_that_we_write_is_known_as_ours(model):
    options = ["--keep-fp32", "patch_dense,patch_ln2", "--attention", "eager", "--norms", "fp16"]
    for folder in (model, shutil.copytree(QUANTIZED / "llama-bf16", model.with_name("llama"))):
        assert cli("card", folder, *options).exit_code == 0
        assert cli("card", folder).stdout == (folder / "README.md").read_text()


def test_a_card_of_the_first_release_is_still_read(model):
    (model / "README.md").write_text(FIRST_RELEASE)
    assert cli("card", model, "--check").exit_code == 0
    (model / "README.md").write_text(FIRST_RELEASE.replace("**fail**", "**pass**"))
    assert "fp16 was pass and is now fail" in cli("card", model, "--check").stderr


def test_keep_fp32_is_stated_and_check_uses_it_again(model):
    section = cli("card", model, "--keep-fp32", "patch_dense,patch_ln[2]").stdout
    assert ("| fp16 | **pass** |" in section, "`patch_dense`, `patch_ln[2]`" in section) == (True, True)
    assert cli("card", model, "--check").exit_code == 0
    assert "another --keep-fp32" in cli("card", model, "--check", "--keep-fp32", "vision_embedder").stderr
    assert cli("card", model, "--keep-fp32", END).exit_code == 2


def test_a_format_that_was_not_tried_gets_no_verdict(tmp_path):
    scale = "model.layers.0.mlp.down_proj.weight_scale"
    export = edited(QUANTIZED / "modelopt-fp8", tmp_path, lambda tensors: tensors[scale].fill(np.nan))
    section = cli("card", export).stdout
    assert re.findall(r"\*\*(.+?)\*\*", section) == ["fail", "fail", "fail", "not tried"]
    assert "| NVFP4 | **not tried** | the weights are already quantized as fp8" in section


def test_a_fault_is_stated_even_if_no_format_was_tried():
    reports = [report("fail", finding(), target=target, not_tried="it is an adapter") for target in ("fp16", "fp8")]
    section = make_section(reports, {}, str)
    assert section.count("| **not tried** | it is an adapter |") == 2
    assert "- fp16, FP8: The files themselves get the verdict fail: big" in section


def test_the_card_carries_what_qualifies_its_verdicts():
    coverage = Coverage(tensors=TensorCounts(2, 1), skipped=[Skipped("vae", "no weights"), Skipped("x", "unknown")])
    fp16 = report("unproven", assumptions=["Attention scores reach 426574."], coverage=coverage)
    section = make_section([fp16, report("unproven", target="bf16", coverage=coverage)], {}, str)
    assert [line for line in section.splitlines() if line.startswith("- ")] == [
        "- fp16: Attention scores reach 426574.",
        "- fp16, bf16: Not checked: vae: no weights",
        "- fp16, bf16: Not checked: x: unknown",
    ]


def test_a_name_cannot_close_the_section_or_add_a_cell(tmp_path):
    save(tmp_path, {"x | **pass** |\n<!-- dtype-lint:end -->.weight": np.full((2, 2), np.nan, np.float32)})
    section = cli("card", tmp_path).stdout
    assert section.count("<!--") == 3
    assert {line.replace("\\|", "").count("|") for line in section.splitlines() if line.startswith("|")} == {6}
    assert cli("card", tmp_path, "--check").exit_code == 0


def test_a_card_states_its_reference_and_check_compares_with_it_again(tmp_path):
    model = shutil.copytree(QUANTIZED / "ct-nvfp4", tmp_path / "model")
    source = shutil.copytree(QUANTIZED / "llama-bf16", tmp_path / "source")
    cli("card", model, "--reference", source)
    card = (model / "README.md").read_text()
    reference = dtype_lint.check(model, reference=source).reference
    assert "comparison with this model (`--reference`): `source`, on the author's disk" in card
    assert card.count("Against the reference: ") == 1
    assert card.count(f"Outputs against the reference: KL divergence {reference.outputs.kl_divergence:.3g}") == 1
    assert cli("card", model, "--check").exit_code == 0
    assert "another --reference" in cli("card", model, "--check", "--reference", QUANTIZED / "llama-bf16").output
    tensors = load(source)
    tensors["model.layers.0.mlp.up_proj.weight"] *= 4
    save(source, tensors, config_of(source))
    assert cli("card", model, "--check").exit_code == 1
