"""Files that users stored with an earlier release open in this one."""

import json
import shutil

import jsonschema
import msgspec
import numpy as np
import pytest

import dtype_lint
from dtype_lint.card.readme import without_section
from tests.support.checkpoints import FIXTURES, QUANTIZED, ROOT, edited, load
from tests.support.running import cli

FIRST = FIXTURES / "release-0.1.0"
SECOND = FIXTURES / "release-0.1.0-8f1251b"
SCALE = "model.layers.0.mlp.down_proj.weight_scale"
START, END = "<!-- dtype-lint:start -->", "<!-- dtype-lint:end -->"
# Each card, with its model, the rules that it was made with, and the dtypes that passed then and are unproven now.
CARDS = [
    (FIRST / "card.md", QUANTIZED / "llama-bf16", (), ("fp16", "bf16", "FP8", "NVFP4")),
    (SECOND / "cards/failing.md", SECOND / "model", ("--rules", SECOND / "rules.yaml"), ("bf16", "FP8", "NVFP4")),
    (SECOND / "cards/with-options.md", QUANTIZED / "ct-nvfp4", (), ("bf16", "NVFP4")),
]


@pytest.fixture
def first_project(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIRST, tmp_path / "project"))
    return edited(QUANTIZED / "modelopt-fp8", tmp_path / "project/model", lambda tensors: tensors[SCALE].fill(np.nan))


@pytest.fixture
def second_project(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SECOND, tmp_path / "project"))
    return tmp_path / "project/model"


def leaves(value, path=()):
    """Each number or text in a JSON value, with the keys and positions that lead to it."""
    if not isinstance(value, dict | list):
        yield path, value
        return
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield from leaves(inner, (*path, key))


def rules_and_modules(report):
    return [(found["rule"], found["module"]) for found in report["findings"] if found["severity"] == "error"]


def test_the_first_config_and_rules(first_project):
    result = cli("check")
    half, wide = json.loads(result.stdout)["reports"]
    assert (result.exit_code, half["coverage"]["patterns"], wide["target"]) == (1, ["llama", "my-mlp"], "bf16")
    assert [rule for rule, _ in rules_and_modules(wide)] == ["scale-unusable"]
    advisory = next(found for found in wide["findings"] if found["rule"] == "our-a100-pool")
    assert "applies only if the node was updated" in advisory["how"]


def test_the_second_config_runs_the_users_pattern_and_finds_what_it_found(second_project):
    result = cli("check")
    [today], [stored] = (json.loads(text)["reports"] for text in (result.stdout, (SECOND / "report.json").read_text()))
    assert (result.exit_code, today["target"], today["coverage"]["patterns"]) == (1, "fp16", ["my-decoder"])
    assert rules_and_modules(today) == rules_and_modules(stored) == [("activation-overflow", "model.blocks.0.mlp_out")]
    assert today["findings"][0]["evidence"] == "reproduced"


def test_the_first_baseline_accepts_its_fault_with_the_effects_of_it_and_nothing_else(first_project):
    assert cli("check", "--baseline", "baseline.json").exit_code == 0
    edited(first_project, first_project.with_name("worse"), lambda tensors: tensors["lm_head.weight"].fill(np.inf))
    assert cli("check", "worse", "--baseline", "baseline.json").exit_code == 1


def test_the_second_baseline_accepts_only_the_effects_that_it_lists(second_project):
    assert cli("check", "--baseline", "baseline.json").exit_code == 0
    baseline = json.loads((SECOND / "baseline.json").read_text())
    effect = baseline["sources"]["model"].pop(0)
    second_project.with_name("baseline.json").write_text(json.dumps(baseline))
    [report] = json.loads(cli("check", "--baseline", "baseline.json").stdout)["reports"]
    assert rules_and_modules(report) == [(effect["rule"], effect["module"])]


@pytest.mark.parametrize("release", [FIRST, SECOND])
def test_a_report_fits_the_schema(release):
    schema = json.loads((ROOT / "schemas/report.schema.json").read_text())
    jsonschema.validate(json.loads((release / "report.json").read_text()), schema)


@pytest.mark.parametrize(
    ("file", "kind"),
    [
        (FIRST / "report.json", dtype_lint.Run),
        (SECOND / "report.json", dtype_lint.Run),
        (SECOND / "fix.json", dtype_lint.FixResult),
    ],
)
def test_stored_json_opens_with_every_value(file, kind):
    stored = json.loads(file.read_text())
    opened = json.loads(msgspec.json.encode(msgspec.convert(stored, kind, strict=False)))
    kept = {path: value for path, value in leaves(stored) if value not in ("inf", "-inf", "nan")}
    assert kept.items() <= dict(leaves(opened)).items()


def test_todays_json_has_every_field_of_the_stored_one(second_project):
    shutil.rmtree("repaired")
    for command, file in ((["check"], "report.json"), (["fix", "model"], "fix.json")):
        stored, today = (
            {tuple(key for key in path if isinstance(key, str)) for path, _ in leaves(json.loads(text))}
            for text in ((SECOND / file).read_text(), cli(*command).stdout)
        )
        # A field that was null may now hold an object, and a list of texts may now be empty.
        fields = {path[:depth] for path in today for depth in range(1, len(path) + 1)}
        assert {path for path in stored if path[-1] not in ("remarks", "assumptions")} <= fields


def test_a_repaired_folder_is_sound_and_todays_record_has_its_fields(second_project):
    assert cli("check", "repaired").exit_code == 0
    assert cli("fix", "model", "--output-dir", "again").exit_code == 0
    stored, today = (
        json.loads((second_project.parent / name / "dtype-lint-fix.json").read_text()) for name in ("repaired", "again")
    )
    assert stored.keys() <= today.keys()
    assert stored["source_digest"] == today["source_digest"]


def test_a_second_repair_keeps_the_whole_stored_record(second_project):
    name = "model.blocks.0.mlp_out.weight"
    edited(SECOND / "repaired", second_project, lambda tensors: tensors.update({name: load(SECOND / "model")[name]}))
    assert cli("fix", "model", "--output-dir", "again").exit_code == 0
    record = json.loads(second_project.with_name("again").joinpath("dtype-lint-fix.json").read_text())
    assert record["record_of_source"] == json.loads((SECOND / "repaired/dtype-lint-fix.json").read_text())


@pytest.mark.parametrize(("card", "model", "rules", "unproven"), CARDS)
def test_a_card_is_read_and_is_replaced_in_place(card, model, rules, unproven, tmp_path, monkeypatch):
    monkeypatch.chdir(QUANTIZED)
    folder = shutil.copytree(model, tmp_path / "model")
    readme, stored = shutil.copy(card, folder / "README.md"), card.read_text()
    checked = cli("card", folder, "--check", *rules)
    changes = "; ".join(f"{dtype} was pass and is now unproven" for dtype in unproven)
    assert (checked.exit_code, f"is out of date: {changes}. " in checked.stderr) == (1, True), checked.stderr

    edited(model, folder, lambda tensors: tensors.update(extra=np.float32([np.nan])))
    assert "the weights or the config have changed" in cli("card", folder, "--check").stderr
    made = cli("card", folder)
    assert (made.exit_code, "| bf16 | **fail** |" in made.stdout) == (0, True)
    assert readme.read_text() == stored.partition(START)[0] + made.stdout.strip() + stored.partition(END)[2]
    assert cli("card", folder, "--check").exit_code == 0


@pytest.mark.parametrize("card", [FIRST / "card.md", *sorted(SECOND.glob("cards/*"))], ids=lambda card: card.name)
def test_every_word_of_a_card_is_known_as_ours(card):
    stored = card.read_text()
    assert without_section(card.read_bytes()).decode() == stored.partition(START)[0] + stored.partition(END)[2]


def test_a_baseline_of_two_sources_accepts_the_faults_of_both(second_project):
    shutil.copytree("model", "second-model")
    assert cli("check", "model", "second-model", "--baseline", "baseline-of-two.json").exit_code == 0
    shutil.copytree("model", "third-model")
    assert cli("check", "model", "third-model", "--baseline", "baseline-of-two.json").exit_code == 1
