"""What the default report shows, and what it leaves for --verbose."""

import shlex

import pytest

import dtype_lint
from dtype_lint.report.chart import shorten
from dtype_lint.results.findings import Coverage, Skipped, TensorCounts
from tests.support import small_language_model
from tests.support.checkpoints import BF16, QUANTIZED
from tests.support.reports import finding, rendered, report
from tests.support.running import cli

SHORT_FORMATS = ["full", "markdown"]


@pytest.mark.parametrize("format", [*SHORT_FORMATS, "concise"])
def test_one_cause_in_every_projection_is_shown_once(format):
    modules = [f"layers.{layer}.{name}" for layer in (0, 1) for name in ("q", "k", "v")]
    failed = report("fail", *(finding(module=module, message="the scale is zero") for module in modules))
    text = rendered(format, failed)
    assert (text.count("the scale is zero"), "layers.{0..1}.{q,k,v}" in text) == (1, True)
    assert rendered(format, failed, verbose=True).count("the scale is zero") == 3


def test_faults_in_different_settings_stay_apart():
    settings = [finding(subject=key, message=f"{key} differs") for key in ("rope_theta", "eos_token")]
    assert rendered("full", report("fail", *settings)).count(" differs") == 2


@pytest.mark.parametrize(
    ("fix", "shown"),
    [
        ("One:\n  a\nTwo.\nThree.", ["One:", "a", "Two."]),
        ("One:\n  a\nTwo:\n  b", ["One:", "a"]),
        ("One.\nTwo:\n  b\nThree:\n  dtype-lint fix m", ["One.", "Three:", "dtype-lint fix m"]),
    ],
)
def test_the_best_remedies_are_shown_and_the_others_are_counted(fix, shown):
    block, _, verdict = rendered("full", report("fail", finding(fix=fix))).partition("\n\n")
    assert [line.strip() for line in block.splitlines()[1:]] == shown
    assert "1 more remedy" in verdict


def test_long_code_keeps_its_indentation():
    code = f"      model.{'very_' * 20}long.float()"
    assert f"\n  {code}\n" in rendered("full", report("fail", finding(fix=f"Run:\n  if True:\n{code}")), width=60)


def test_a_full_stop_in_a_prompt_does_not_end_the_first_sentence():
    text = rendered("full", report("fail", finding(how="The model's prompt 'Hi. There' gives 1.5. It is rare.")))
    assert "  The model's prompt 'Hi. There' gives 1.5.\n" in text


@pytest.mark.parametrize("format", SHORT_FORMATS)
@pytest.mark.parametrize("others", [0, 1])
def test_nothing_that_limits_a_verdict_is_hidden(format, others):
    coverage = Coverage(tensors=TensorCounts(2, 1), skipped=[Skipped("tower", "it cannot be decoded")])
    limits = {"assumptions": ["Softmax is wide."], "remarks": ["A rule is unused."], "config": "gate.toml"}
    limited = report("unproven", coverage=coverage, silenced=7, **limits)
    text = rendered(format, limited, *[report("pass", source="other")] * others)
    expected = ["tower: it cannot be decoded", "Softmax is wide.", "A rule is unused.", "gate.toml", "7 silenced"]
    assert [words for words in expected if words not in text] == []


@pytest.mark.parametrize(
    ("options", "is_shown"), [([], False), (["--engine", "vllm"], False), (["--gpu", "a100"], True), (["-v"], True)]
)
def test_an_advisory_is_shown_for_the_hardware_that_was_named(options, is_shown):
    text = " ".join(cli("check", QUANTIZED / "ct-nvfp4", *options).stdout.split())
    assert ("[nvfp4-marlin]" in text, "that you did not name" in text) == (is_shown, not is_shown)


def test_a_config_can_ask_for_the_verbose_report(tmp_path):
    (tmp_path / "gate.toml").write_text("verbose = true")
    arguments = ("check", QUANTIZED / "ct-nvfp4", "--config", tmp_path / "gate.toml")
    assert ["Advisories" in cli(*arguments, *flag).stdout for flag in ([], ["--no-verbose"])] == [True, False]


def test_only_a_check_with_no_target_points_to_an_overflow_in_fp16(tmp_path):
    weights = small_language_model.tensors()
    sound = small_language_model.write(tmp_path / "sound", weights)
    for name in ("gate", "up"):
        weights[f"model.layers.1.mlp.{name}_proj.weight"] *= 1024
    loud = small_language_model.write(tmp_path / "loud", {name: part.astype(BF16) for name, part in weights.items()})
    assert (dtype_lint.check(sound).fp16_command, dtype_lint.check(loud, "bf16").fp16_command) == (None, None)
    command = shlex.split(dtype_lint.check(loud, ignore="low-headroom").fp16_command)
    result = cli(*command[1:])
    assert ("low-headroom" in command, result.exit_code, "[activation-overflow]" in result.stdout) == (True, 1, True)


@pytest.mark.parametrize("format", SHORT_FORMATS)
def test_what_several_targets_share_is_said_once(format):
    def under(target, *findings):
        shared = finding(message="holds NaN", fix=f"Run:\n  dtype-lint fix model --target {target}")
        return report("fail", shared, *findings, target=target, remarks=["A rule is unused."])

    text = rendered(format, under("fp16", finding(message="too large")), under("bf16"))
    assert [text.count(words) for words in ("holds NaN", "A rule is unused.", "too large")] == [1, 1, 1]
    assert text.index("model under fp16 and bf16") < text.index("model under fp16\n") < text.index("too large")


def test_reports_that_differ_by_their_gpu_are_told_apart():
    text = rendered("full", report("fail", finding(), gpu="T4"), report("pass", gpu="A100"))
    assert "model under fp16 on T4\n" in text
    assert [line.split()[:2] for line in text.splitlines()[-3:]] == [
        ["verdict", "gpu"],
        ["fail", "T4"],
        ["pass", "A100"],
    ]


def test_the_size_is_that_of_the_weights_under_the_target():
    half, whole = dtype_lint.check_all(QUANTIZED / "llama-bf16", "fp16,fp32", run=False).reports
    file = (QUANTIZED / "llama-bf16/model.safetensors").read_bytes()
    assert half.weight_bytes == whole.weight_bytes / 2 == len(file) - 8 - int.from_bytes(file[:8], "little")


@pytest.mark.parametrize(("columns", "widest"), [(None, 80), ("70", 70), ("200", 100)])
def test_columns_sets_the_width_up_to_100(columns, widest, monkeypatch):
    monkeypatch.chdir(QUANTIZED)
    text = cli("check", "ct-nvfp4", "--verbose", env={"COLUMNS": columns}).stdout
    assert widest - 10 < max(map(len, text.splitlines())) <= widest


@pytest.mark.parametrize(
    ("width", "label"),
    [
        (50, "model.vision_model.encoder.layers.{12..14}"),
        (36, "vision_model.encoder.layers.{12..14}"),
        (30, "vision_model...layers.{12..14}"),
        (20, "...layers.{12..14}"),
    ],
)
def test_a_label_loses_only_whole_parts(width, label):
    assert shorten("model.vision_model.encoder.layers.{12..14}", width) == label
