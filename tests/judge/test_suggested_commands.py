"""Each command that a report suggests is split as a shell would split it, and run."""

import json
import random
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import dtype_lint
from tests.support.adapters import save_adapter
from tests.support.checkpoints import FIXTURES, QUANTIZED, edited, load, noise, save, with_value
from tests.support.running import cli
from tests.support.wording import commands_in

EMBEDDER = FIXTURES / "gemma4-patch-embedder"
NAMES = [
    "model",
    "my model",
    "-model",
    "--help",
    "it's",
    'a"b',
    "$HOME",
    "a;b&c",
    "modèle",
    "a[0]",
    "a,b",
    "#1",
    "a\\b",
]
# Each of these leaves a mark on the report, so a command that drops one gives another report.
CHOICES = {
    "gpu": ["t4", "RTX 4090"],
    "engine": ["transformers", "transformers@5.1.0"],
    "attention": ["eager"],
    "keep-fp32": ["pos_norm", "patch_ln1,pos_*"],
    "ignore": ["low-headroom", "cast-underflow,gpu-support"],
    "exclude": ["spare"],
    "rules": ["our rules.yaml"],
    "prompt": ["-n it's $5"],
    "per-module-ignores": [{"faint": "cast-underflow"}],
    "run": [False],
}


def report_of(*arguments):
    result = cli(*arguments[:1], "--output-format", "json", *arguments[1:])
    assert result.exit_code in (0, 1), (arguments, result.output)
    return json.loads(result.stdout)


def run_as_printed(command):
    program, *arguments = shlex.split(command)
    assert program == "dtype-lint"
    return report_of(*arguments)


def as_flags(options):
    for key, value in options.items():
        if isinstance(value, dict):
            yield from (f"--{key}={glob}:{rules}" for glob, rules in value.items())
        else:
            yield f"--no-{key}" if value is False else f"--{key}={value}"


def as_toml(options):
    return "".join(f"{key} = {json.dumps(value).replace(': ', ' = ')}\n" for key, value in options.items())


def given(options, chance):
    """The arguments that give these options, some as flags and some in a config that is found or named."""
    in_config = {key: value for key, value in options.items() if chance.random() < 0.5}
    flags = list(as_flags({key: value for key, value in options.items() if key not in in_config}))
    way = chance.choice(["found", "named", "isolated"])
    if way == "found":
        Path("dtype-lint.toml").write_text(as_toml(in_config))
        return flags
    # The user's command does not read this config, so a suggested command must not either.
    Path("dtype-lint.toml").write_text('ignore = "affine-overflow"\ngpu = "v100"\n')
    Path("other.toml").write_text(as_toml(in_config))
    return [*flags, "--config", "other.toml"] if way == "named" else [*as_flags(options), "--isolated"]


def essence(report):
    findings = [(finding["rule"], finding["severity"], finding["message"]) for finding in report["findings"]]
    return report["verdict"], report["target"], findings, report["silenced"], report["coverage"], report["assumptions"]


@pytest.mark.parametrize("seed", range(40))
def test_commands_keep_the_options_and_the_promise(seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    chance, name = random.Random(seed), NAMES[seed % len(NAMES)]
    extra = {"spare.weight": noise(4, 4), "faint.weight": with_value(noise(8, 8), 3, 1e-20)}
    edited(EMBEDDER, tmp_path / name, lambda tensors: tensors.update(extra))
    Path("our rules.yaml").write_text(
        "id: ours\nsummary: s\nwhen: {dtype: fp16, only_with: it rains}\nremedy: Wait.\nsources: [a report]\n"
    )
    options = {key: chance.choice(values) for key, values in CHOICES.items() if chance.random() < 0.4}
    if "run" in options:
        options.pop("prompt", None)
    arguments = given(options | {"target": "fp16"}, chance)
    [report] = report_of("check", *arguments, "--", name)["reports"]
    repair, keep = commands_in(report["findings"][0]["fix"])

    [kept] = run_as_printed(keep)["reports"]
    modules = ",".join(filter(None, [options.get("keep-fp32"), *report["findings"][0]["keep_fp32"]]))
    flags = as_flags(options | {"keep-fp32": modules, "target": "fp16"})
    [expected] = report_of("check", "--isolated", *flags, "--", name)["reports"]
    assert essence(kept) == essence(expected)
    assert kept["verdict"] in ("pass", "unproven")

    fixed = run_as_printed(repair)
    assert essence(fixed["before"]) == essence(report)
    assert (fixed["outcome"], fixed["after"]["verdict"] in ("pass", "unproven")) == ("written", True)


def test_the_repair_comes_first_and_then_the_short_alternative():
    lines = dtype_lint.check(EMBEDDER, "fp16").findings[0].fix.splitlines()
    assert lines[0] == "This writes a copy that has the same outputs and fits:"
    assert (lines[1].split()[:2], lines[2]) == (["dtype-lint", "fix"], "Or serve it in bf16.")


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_an_engine_with_one_dtype_is_not_told_to_keep_modules_in_fp32(engine):
    assert "fp32" not in dtype_lint.check(EMBEDDER, "fp16", engine=engine).findings[0].fix


@pytest.mark.parametrize("module", ["a,b", "a[0]", " a", "it's", "a\nb", "-a"])
def test_one_command_keeps_the_modules_of_every_finding(module, tmp_path):
    large = with_value(noise(4, 4), (1, 1), 1e5)
    report = dtype_lint.check(save(tmp_path, {f"{module}.weight": large, "other.weight": large}), "fp16")
    [command] = {command for finding in report.findings for command in commands_in(finding.fix)}
    assert (len(report.findings), run_as_printed(command)["reports"][0]["findings"]) == (2, [])


@pytest.mark.parametrize("options", [[], ["--gpu", "t4"], ["--engine", "vllm", "--no-run", "--select", "scale"]])
def test_the_command_for_an_estimate_finds_the_same_and_repairs_it(options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "model.layers.1.mlp.down_proj.weight_scale"
    edited(
        QUANTIZED / "ct-nvfp4",
        tmp_path / "m",
        lambda tensors: tensors.update({name: with_value(tensors[name], (1, 1), np.nan)}),
    )
    report = report_of("check", "m", *options)["reports"][0]
    fixed = run_as_printed(commands_in(report["findings"][0]["fix"])[0])
    assert essence(fixed["before"]) == essence(report)
    assert fixed["outcome"] == "written"


def test_the_command_that_merges_an_adapter_keeps_the_options(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(QUANTIZED / "llama-bf16", "the base")
    module = "model.layers.0.self_attn.q_proj"
    outputs, inputs = load(tmp_path / "the base")[f"{module}.weight"].shape
    lora = {f"{module}.lora_A.weight": noise(2, inputs), f"{module}.lora_B.weight": noise(outputs, 2)}
    save_adapter(
        tmp_path / "-lora", lora, r=2, lora_alpha=2, target_modules=[module], base_model_name_or_path="the base"
    )
    options = ["--target", "bf16", "--gpu", "t4", "--no-run"]
    [alone] = report_of("check", *options, "--", "-lora")["reports"]
    [command] = [remark.partition("run: ")[2] for remark in alone["remarks"] if "run: " in remark]
    [expected] = report_of("check", *options, "--base", "the base", "--", "-lora")["reports"]
    assert essence(run_as_printed(command)["reports"][0]) == essence(expected)


@pytest.mark.parametrize("options", [["--gpu", "t4", "--attention", "eager"], ["-t", "fp16", "--no-run", "--no-probe"]])
def test_the_probe_is_the_only_difference_in_its_command(options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "-it's", {"m.weight": noise(4, 4)}, {"model_type": "resnet", "dtype": "bfloat16"})
    reports = report_of("check", *options, "--", "-it's")["reports"]
    [report] = [report for report in reports if report["target"] == "fp16"]
    command = report["questions"]["overflow"]["command"]
    assert ("--probe" in shlex.split(command), "--no-probe" in command) == (True, False)
    [again] = run_as_printed(command.replace(" --probe", ""))["reports"]
    assert essence(again) == essence(report)
