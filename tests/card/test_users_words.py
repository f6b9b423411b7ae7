"""A card keeps the user's words, publishes no local path, and says only what was checked."""

import json
import os
import re
import shutil

import pytest

from dtype_lint.card.lines import END, START
from dtype_lint.card.readme import without_section
from tests.support import small_language_model
from tests.support.checkpoints import FIXTURES, QUANTIZED, noise, save_file
from tests.support.running import cli

RELEASED = FIXTURES / "release-0.1.0-8f1251b"
MINE = "we saw NaN on a V100"
# Each puts the user's words somewhere between the markers.
ADDITIONS = {
    "a note": lambda card: card.replace("\n- bf16: ", f"\n- fp16: {MINE}\n- bf16: ", 1),
    "a longer note": lambda card: re.sub(r"(?m)^(- bf16: .*)$", rf"\1 {MINE}", card, count=1),
    "a row": lambda card: card.replace("\n| bf16 ", f"\n| fp16 | **fail** | {MINE} | - | - |\n| bf16 ", 1),
    "a longer reason": lambda card: re.sub(r"(?m)^(\| fp16 \|[^|]*\|[^|]*) \|", rf"\1, {MINE} |", card, count=1),
    "a longer method": lambda card: re.sub(r"(?m)^(\| bf16 .*) \|$", rf"\1, {MINE} |", card, count=1),
    "a further cell": lambda card: re.sub(r"(?m)^(\| bf16 .*)$", rf"\1 {MINE} |", card, count=1),
    "a paragraph": lambda card: card.replace("\nA verdict is", f"\n{MINE}\n\nA verdict is"),
    "a comment": lambda card: card.replace(END, f"<!-- {MINE} -->\n{END}"),
    "a longer signature": lambda card: re.sub(r"(sha256:\w+`)", rf"\1 {MINE}", card),
}


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(FIXTURES / "gemma4-patch-embedder", tmp_path / "model")


@pytest.fixture
def talker(tmp_path):
    return small_language_model.write(tmp_path / "private place" / "talker", small_language_model.tensors())


@pytest.mark.parametrize("addition", ADDITIONS)
@pytest.mark.parametrize("is_released", [False, True])
def test_the_users_words_outlive_a_new_card_and_the_removal_of_one(addition, is_released, model):
    card = (RELEASED / "cards/failing.md").read_text() if is_released else cli("card", model).stdout
    (readme := model / "README.md").write_text(edited := ADDITIONS[addition](card))
    assert MINE in edited
    removed = without_section(edited.encode()).decode()
    assert (MINE in removed, "dtype-lint:" in removed, "| NVFP4 |" in removed) == (True, False, False)

    result = cli("card", model)
    if result.exit_code:
        assert (readme.read_text(), "did not write" in result.stderr) == (edited, True)
    else:
        assert (MINE in readme.read_text().partition(END)[2], "may be yours" in result.stderr) == (True, True)


@pytest.mark.parametrize("words", ["NaN", "fail", "Checked twice", "tokenizer is missing", "V100"])
def test_a_short_note_of_the_users_is_not_taken_for_ours(words, model):
    line = f"- fp16: {words}\n"
    (readme := model / "README.md").write_text(
        (RELEASED / "cards/failing.md").read_text().replace("- bf16:", f"{line}- bf16:")
    )
    assert (cli("card", model).exit_code, line in readme.read_text()) == (0, True)


def test_removal_changes_nothing_else(model):
    section = cli("card", model).stdout.strip().encode().replace(b"\n", b"\r\n")
    mine = b"Caf\xe9\r\n\r\n    code\r\n\r\n| a |\r\n| --- |"
    with_mine = section.replace(END.encode(), mine + b"\r\n" + END.encode())
    assert without_section(b"A\r\n%b\r\nB\r\n%b\r\n" % (with_mine, section)) == b"A\r\n%b\r\nB\r\n\r\n" % mine
    for unsigned in (b"", f"{START} goes before {END}".encode(), b"```\r\n%b\r\n```" % section):
        assert without_section(unsigned) == unsigned


def test_a_formatted_card_is_still_ours(model):
    section = cli("card", model).stdout
    formatted = section.replace(" | ", "   |  ").replace("---", ":------").replace("\n- ", "\n* ").replace("_", r"\_")
    (model / "README.md").write_text(formatted.replace("compatibility\n", "compatibility\n\n"))
    assert (cli("card", model, "--check").exit_code, cli("card", model).exit_code) == (0, 0)
    assert (model / "README.md").read_text() == section


def test_check_refuses_any_edited_figure_and_card_puts_it_right(model):
    section, readme = cli("card", model).stdout, model / "README.md"
    visible = section.partition("Checked by")[0]
    digits = [found.end() - 1 for found in re.finditer(r"(?<![\w.])\d+", visible)]
    edits = [f"{section[:at]}{(int(section[at]) + 1) % 10}{section[at + 1 :]}" for at in digits[:: len(digits) // 3]]
    for edited in [*edits, section.replace("| - |", "| 9x |", 1), re.sub(r"(?m)^- .*\n", "", section, count=1)]:
        readme.write_text(edited)
        assert cli("card", model, "--check").exit_code == 1
        assert (cli("card", model).exit_code, readme.read_text()) == (0, section)


@pytest.mark.parametrize(("figure", "edit"), [("| none |", "| 3x |"), ("| none |", "| - |"), ("by 2.7%", "by 0.7%")])
def test_check_refuses_an_edited_figure_in_a_card_with_no_stamp(figure, edit, tmp_path, monkeypatch):
    monkeypatch.setattr("dtype_lint.card.section.__version__", "0.1.0")
    model, rules = shutil.copytree(RELEASED / "model", tmp_path / "model"), ("--rules", RELEASED / "rules.yaml")
    unstamped = re.sub(r"<!-- dtype-lint:stamp.*\n", "", cli("card", model, *rules).stdout)
    for card, exit_code in ((unstamped, 0), (unstamped.replace(figure, edit, 1), 1)):
        (model / "README.md").write_text(card)
        assert cli("card", model, "--check", *rules).exit_code == exit_code


def test_check_ignores_no_option(talker, tmp_path):
    (prompts := tmp_path / "prompts.txt").write_text("a little girl\n")
    (rules := tmp_path / "rules.yaml").write_text("{id: low-headroom, thresholds: {headroom: 1.1}}")
    cli("card", talker)
    assert cli("card", talker, "--check", "--no-probe", "--attention", "fused", "--norms", "FP32").exit_code == 0
    assert cli("card", talker, "--check", "--probe").exit_code != 0
    assert "cannot read the image" in cli("card", talker, "--check", "--image", prompts).stderr
    for flag, value in [("--prompt", "one day"), ("--prompts", prompts), ("--rules", rules), ("--attention", "eager")]:
        result = cli("card", talker, "--check", flag, value)
        assert (result.exit_code, f"made without the {flag} " in result.stderr) == (1, True)

    cli("card", talker, "--prompts", prompts)
    assert "made with --prompts" in cli("card", talker, "--check").stderr
    prompts.write_text("a little girl\r\n")
    assert cli("card", talker, "--check", "--prompts", prompts).exit_code == 0
    prompts.write_text("one day\n")
    assert "another --prompts" in cli("card", talker, "--check", "--prompts", prompts).stderr


def test_a_readme_cannot_choose_an_option_that_a_card_does_not_state(model):
    section = cli("card", model).stdout
    (model / "README.md").write_text(section.replace('"options":{}', '"options":{"jobs":1}'))
    assert "'jobs', which is not known" in cli("card", model, "--check").stderr


def test_the_users_rules_are_stated(tmp_path):
    model = shutil.copytree(RELEASED / "model", tmp_path / "model")
    section = cli("card", model, "--rules", RELEASED / "rules.yaml").stdout
    assert re.search(
        r"threshold headroom of low-headroom is 3 in place of [\d.]+; the pattern my-decoder is added", section
    )


@pytest.mark.parametrize("is_relative", [False, True])
def test_no_local_path_is_published(is_relative, talker, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    place = talker.parent.relative_to(tmp_path) if is_relative else talker.parent
    shutil.copytree(talker, place / "source")
    (place / "prompts.txt").write_text("a little girl " * 3000)
    (place / "rules.yaml").write_text("{id: low-headroom, thresholds: {headroom: 1.1}}")
    private = ("--prompts", place / "prompts.txt", "--rules", place / "rules.yaml")
    sections = [cli("card", place / "talker", "--reference", place / "source", *private).stdout]
    assert ("prompts.txt" in sections[0], "`source`" in sections[0]) == (True, True)
    assert cli("card", place / "talker", "--check", *private).exit_code == 0

    lora = "base_model.model.model.layers.0.mlp.down_proj.lora_"
    save_file(
        place / "lora/adapter_model.safetensors", {f"{lora}A.weight": noise(8, 96), f"{lora}B.weight": noise(64, 8)}
    )
    config = {"peft_type": "LORA", "r": 8, "lora_alpha": 8, "base_model_name_or_path": f"runs/{place}/source"}
    (place / "lora/adapter_config.json").write_text(json.dumps(config))
    sections += [cli("card", place / "lora", *base).stdout for base in ((), ("--base", place / "source"))]
    for section in sections:
        assert (START in section, "private" in section, "place/" in section, tmp_path.name in section) == (
            True,
            False,
            False,
            False,
        )


def test_a_path_in_another_librarys_message_is_not_published(model, monkeypatch):
    remark = "In /home/me/lib.py ('~/me/a.json', C:\\Users\\me\\b.json), see https://example.com/a/b or org/model"
    monkeypatch.setattr("dtype_lint.storage.local.LocalStore.remarks", lambda _: [remark])
    section = cli("card", model).stdout
    assert "In lib.py ('a.json', b.json), see https\\://example.com/a/b or org/model" in section


def test_a_local_reference_that_is_elsewhere_must_be_given_again(tmp_path):
    model = shutil.copytree(QUANTIZED / "ct-nvfp4", tmp_path / "model")
    reference = ("--reference", QUANTIZED / "llama-bf16")
    cli("card", model, *reference)
    assert "Say where it is with --reference" in cli("card", model, "--check").stderr
    assert cli("card", model, "--check", *reference).exit_code == 0


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="only root can give a file away")
def test_the_readme_keeps_its_owner_and_mode(model):
    (readme := model / "README.md").write_text("# Mine\n")
    os.chown(readme, 1234, 5678)
    readme.chmod(0o640)
    assert cli("card", model).exit_code == 0
    status = readme.stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o777) == (1234, 5678, 0o640)
