"""We write only where the user pointed, never over a model or an input, and find out first whether we can."""

import os
import re
import shutil
from pathlib import Path

import pytest

from dtype_lint.settings.options import OUTPUT_FORMATS
from tests.support.checkpoints import FIXTURES
from tests.support.running import cli, process

WRITING_FLAGS = ["-o", "--write-baseline"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = shutil.copytree(FIXTURES / "gemma4-patch-embedder", tmp_path / "model")
    (model / "vae").mkdir()
    for name in ("README.md", "LICENSE", ".gitattributes", "vae/notes.yaml"):
        (model / name).write_text("the model's own")
    (model / "tekken.json").write_text('{"vocab": []}')
    return tmp_path


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def refused(project, monkeypatch):
    """Runs a command that must stop before it reads any weights, and must change nothing."""

    def scan(*_, **__):
        raise AssertionError("the scan began")

    def run(*arguments, **options):
        before = contents(project)
        monkeypatch.setattr("dtype_lint.api.survey", scan)
        monkeypatch.setattr("dtype_lint.card.build.survey", scan)
        result = cli(*arguments, **options)
        assert (result.exit_code, "crashed" in result.stderr, contents(project)) == (2, False, before), result.stderr
        return result.stderr

    return run


@pytest.mark.parametrize("flag", WRITING_FLAGS)
@pytest.mark.parametrize("source", ["model", "model/model.safetensors", "."])
def test_a_models_files_are_never_written(flag, source, refused):
    names = ["config.json", "model.safetensors", "tokenizer.json", "tekken.json", "README.md", "LICENSE"]
    # These do not exist yet, and a loader would read them.
    names += ["adapter_config.json", "model.safetensors.index.json", "vae/../generation_config.json"]
    for name in names:
        assert "model's own files" in refused("check", source, flag, f"model/{name}")


@pytest.mark.parametrize("flag", WRITING_FLAGS)
def test_nor_through_a_link_or_in_a_subfolder(flag, project, refused):
    Path("report.txt").symlink_to("model/tekken.json")
    Path("alias").symlink_to("model")
    Path("shared.json").write_text("{}")
    Path("model/linked.json").symlink_to(project / "shared.json")
    for path in ("report.txt", "alias/config.json", "shared.json", "model/vae/notes.yaml", "model/.gitattributes"):
        assert "model's own files" in refused("check", FIXTURES / "gemma4-standardize", "model", flag, path)


OTHER_FILES = {
    "pipe/model_index.json": "{}",
    "pipe/README.md": "A pipeline",
    "pipe/LICENSE": "MIT",
    "pipe/scheduler/scheduler_config.json": "{}",
    "pipe/tokenizer/merges.txt": "a b",
    "pickled/pytorch_model.bin": "weights",
    "pickled/config.json": "{}",
    "no-weights/config.json": '{"model_type": "bert"}',
    "no-weights/1_Pooling/config.json": "{}",
    "tokenizer-only/tokenizer.json": "{}",
}
UNRELATED_FILES = {"pipe/notes.txt": "mine", "app/config.json": '{"port": 80}', "app/README.md": "An app"}


@pytest.fixture
def pipeline(project):
    for name, text in (OTHER_FILES | UNRELATED_FILES).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    shutil.copytree("model", "pipe/unet")


@pytest.mark.parametrize("source", ["pipe/unet", "pipe/unet/model.safetensors", "model"])
def test_nor_are_those_of_a_model_outside_the_source(source, pipeline, refused):
    for path in [*OTHER_FILES, "pipe/unet/tekken.json", "model/vocab.json/report.txt"]:
        assert "model's own files" in refused("check", source, "-o", path)


def test_an_unrelated_file_is_replaced(pipeline):
    for path in UNRELATED_FILES:
        assert cli("check", "pipe/unet", "-t", "bf16", "--output-format", "full", "-o", path).exit_code == 0
        assert Path(path).read_text().startswith("pass: pipe/unet under bf16")


@pytest.mark.parametrize("flag", WRITING_FLAGS)
def test_our_own_inputs_are_never_written(flag, refused):
    Path("rules").mkdir()
    Path("rules/mine.yml").write_text("id: low-headroom\nthresholds: {headroom: 3}")
    Path("prompts.txt").write_text("Hello")
    Path("dtype-lint.toml").write_text('rules = "rules"\nprompts = "prompts.txt"\nprobe = false')
    for path in ("rules/mine.yml", "prompts.txt", "dtype-lint.toml"):
        assert "also uses" in refused("check", "model", flag, path)


def test_a_baseline_is_renewed_but_never_replaced_by_a_report(project, request):
    Path("dtype-lint.toml").write_text('baseline = "model/accepted.json"')
    assert [cli("check", "model", "--write-baseline", "model/accepted.json").exit_code for _ in range(2)] == [0, 0]
    refused = request.getfixturevalue("refused")
    assert "also uses" in refused("check", "model", "-o", "model/accepted.json")
    assert "also uses" in refused("check", "model", "-o", "new.json", "--write-baseline", "./new.json")


@pytest.mark.parametrize("target", ["fp16", "bf16"])
def test_our_earlier_report_in_a_models_folder_is_replaced(target, project):
    for format in [*OUTPUT_FORMATS, OUTPUT_FORMATS[0]]:
        arguments = ["check", "model", "-t", target, "--output-format", format, "--color", "always", "--exit-zero"]
        result = cli(*arguments, "-o", "model/result")
        assert (result.exit_code, "error: " in result.stderr) == (0, False)
        # The HTML shows its own command and time.
        written, printed = Path("model/result").read_text(), cli(*arguments).stdout
        assert re.sub(" -o model/result|<time.*</time>", "", written) == re.sub("<time.*</time>", "", printed)


@pytest.mark.parametrize("format", ["full", "concise", "markdown"])
@pytest.mark.parametrize("options", [["-t", "fp16,bf16"], ["--verbose"], ["./absent"]])
def test_each_form_of_a_text_report_is_known_as_ours(format, options, project):
    arguments = ["check", "model", *options, "--output-format", format, "-o", "model/result"]
    first = cli(*arguments)
    assert (Path("model/result").exists(), cli(*arguments).stderr) == (True, first.stderr)


@pytest.mark.parametrize("path", ["model/LICENSE/report.txt", "loop", "model", f"new/{'x' * 300}"])
def test_a_path_that_cannot_be_written_is_found_before_the_scan(path, refused):
    Path("loop").symlink_to("loop")
    for flag in WRITING_FLAGS:
        assert path in refused("check", "model", flag, path)
    assert path in refused("check", "model", "--output-format", "github", env={"GITHUB_STEP_SUMMARY": path})


def test_so_is_a_read_only_folder(refused, monkeypatch):
    # Simulated, because the tests may run as root, which permissions do not stop.
    def read_only(*_, **__):
        raise OSError(30, os.strerror(30))

    monkeypatch.setattr("os.open", read_only)
    assert "Read-only" in refused("check", "model", "-o", "new/report.txt")
    assert "Read-only" in refused("card", "model")


def test_the_step_summary_is_not_a_models_file(refused):
    assert "own files" in refused(
        "check", "model", "--output-format", "github", env={"GITHUB_STEP_SUMMARY": "model/config.json"}
    )


def test_a_hub_cache_is_never_written(project, refused):
    snapshot = shutil.copytree(FIXTURES / "gemma4-standardize", project / "hub/models--org--name/snapshots/abc")
    Path("alias").symlink_to(snapshot)
    for folder in (snapshot, Path("alias")):
        assert "Hub cache" in refused("card", folder)
        assert "Hub cache" in refused("check", "model", "-o", folder / "report.txt")


@pytest.mark.parametrize("target", ["../elsewhere.md", "../absent.md", "config.json", "LICENSE", "README.md"])
def test_a_readme_that_links_out_of_the_folder_or_to_a_models_file(target, refused):
    Path("elsewhere.md").write_text("another model's card")
    Path("model/README.md").unlink()
    Path("model/README.md").symlink_to(target)
    assert "README.md" in refused("card", "model")


def test_a_readme_that_links_to_a_page_in_the_folder_stays_a_link(project):
    Path("model/README.md").rename("model/vae/card.md")
    Path("model/README.md").symlink_to("vae/card.md")
    assert cli("card", "model").exit_code == 0
    assert (Path("model/README.md").is_symlink(), "**fail**" in Path("model/vae/card.md").read_text()) == (True, True)


@pytest.mark.parametrize("text", ["<!-- dtype-lint:start -->\nMy own words.\n", "```\nnever closed\n"])
def test_a_readme_that_cannot_take_the_section_is_refused_before_the_scan(text, refused):
    Path("model/README.md").write_text(text)
    assert "README.md" in refused("card", "model")


def test_standard_output_can_be_named(project):
    assert b"model under bf16" in process("check", "model", "-t", "bf16", "-o", "/dev/stdout").stdout


def test_an_empty_config_is_valid_and_hides_those_above_it(project, monkeypatch):
    Path("dtype-lint.toml").write_text('target = "fp16"')
    monkeypatch.chdir("model/vae")
    assert cli("check", "..").exit_code == 1
    Path("dtype-lint.toml").touch()
    assert cli("check", "..").exit_code == 0
