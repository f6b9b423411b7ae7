"""--base with no torch. The comparison with PEFT itself is in with_torch/."""

import json
import multiprocessing
import shlex
import shutil
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import snapshot_download

import dtype_lint
from tests.support import small_language_model
from tests.support.adapters import PREFIX, merged_weights, save_adapter
from tests.support.checkpoints import QUANTIZED, config_of, noise, save, with_value
from tests.support.hub_server import REPO
from tests.support.running import cli, dequantized, only, serious, verdict_but_for_text

LLAMA = QUANTIZED / "llama-bf16"
DOWN = "model.layers.1.mlp.down_proj"
SETTINGS = {"r": 4, "lora_alpha": 8, "target_modules": [DOWN]}
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def factors(base, module=DOWN):
    config = config_of(base)
    return {
        f"{module}.lora_A.weight": noise(4, config["intermediate_size"], seed=1, dtype=np.float32),
        f"{module}.lora_B.weight": noise(config["hidden_size"], 4, seed=2, dtype=np.float32),
    }


def changed(tensors, side, index, value):
    name = only([name for name in tensors if f"lora_{side}" in name])
    return tensors | {name: with_value(tensors[name], index, value)}


@pytest.fixture
def small(tmp_path):
    return small_language_model.write(tmp_path / "base", small_language_model.tensors())


@pytest.mark.parametrize(
    "layout",
    ["awq", "gptq", "bnb-nf4-double", "ct-w4a16", "ct-fp8-block", "modelopt-nvfp4", "mlx-affine", "autoround-mixed"],
)
@pytest.mark.parametrize("use_dora", [False, True])
def test_a_quantized_base_is_merged_as_it_decodes(layout, use_dora, tmp_path):
    base = QUANTIZED / layout
    tensors = factors(base)
    a, b = tensors.values()
    expected = dequantized(base)[f"{DOWN}.weight"] + 2 * b @ a
    if use_dora:
        tensors[f"{DOWN}.lora_magnitude_vector"] = lengths = np.linspace(0.2, 0.4, len(b), dtype=np.float32)
        expected *= (lengths / np.linalg.norm(expected, axis=1))[:, None]
    adapter = save_adapter(tmp_path, tensors, **SETTINGS, use_dora=use_dora)
    np.testing.assert_allclose(merged_weights(adapter, base)[f"{DOWN}.weight"], expected, rtol=1e-4, atol=1e-7)
    merged, alone = dtype_lint.check(adapter, base=base), dtype_lint.check(base)
    assert (merged.target, merged.verdict, serious(merged)) == (alone.target, alone.verdict, [])


@pytest.mark.parametrize("target", ["fp16", "bf16", "fp8", "nvfp4"])
def test_the_report_is_that_of_the_model_saved_after_merging(target, small, tmp_path):
    tensors = changed(factors(small), "B", 7, 3e4)
    tensors = {name: tensor * (3e3 if "lora_A" in name else 1) for name, tensor in tensors.items()}
    adapter = save_adapter(tmp_path / "adapter", tensors, **SETTINGS)
    weights, (a, b) = small_language_model.tensors(), tensors.values()
    weights[f"{DOWN}.weight"] += 2 * b @ a
    ours = dtype_lint.check(adapter, target, base=small)
    theirs = dtype_lint.check(small_language_model.write(tmp_path / "merged", weights), target)
    assert [(each.rule, each.module, each.channel) for each in ours.findings] == [
        (each.rule, each.module, each.channel) for each in theirs.findings
    ]
    assert ours.verdict == theirs.verdict
    assert target != "fp16" or ours.verdict == "fail"


@pytest.mark.parametrize("side", "AB")
def test_nan_is_named_at_the_adapters_tensor(side, small, tmp_path):
    adapter = save_adapter(tmp_path / "adapter", changed(factors(small), side, (1, 2), np.nan), **SETTINGS)
    found = only(serious(dtype_lint.check(adapter, "fp16", base=small)))
    assert (found.rule, found.tensor, found.count) == ("non-finite-value", f"{PREFIX}{DOWN}.lora_{side}.weight", 1)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"peft_type": "IA3"}, "IA3"),
        ({"init_lora_weights": "pissa_niter_4"}, "pissa"),
        ({"alora_invocation_tokens": [5]}, "alora_invocation_tokens"),
        ({"layer_replication": [[0, 2], [1, 2]]}, "layer_replication"),
        ({"a_later_setting": True}, "a_later_setting"),
    ],
)
def test_what_is_not_followed_is_said_and_rules_out_pass(settings, named, tmp_path):
    result = cli("check", save_adapter(tmp_path, factors(LLAMA), **SETTINGS, **settings), "--base", LLAMA, "-t", "bf16")
    assert named in result.output
    assert verdict_but_for_text(dtype_lint.check(tmp_path, "bf16", base=LLAMA)) == "unproven"


def test_without_a_base_the_command_that_is_given_works(tmp_path):
    adapter = save_adapter(tmp_path / "my lora", factors(LLAMA), **SETTINGS, base_model_name_or_path=str(LLAMA))
    remark = only([remark for remark in dtype_lint.check(adapter, "bf16").remarks if "--base" in remark])
    result = cli(*shlex.split(remark.partition("run: ")[2])[1:], "--output-format", "json")
    report = only(json.loads(result.stdout)["reports"])
    assert (report["verdict"], report["base"], report["files"]) == (
        "unproven",
        str(LLAMA),
        ["adapter_model.safetensors"],
    )


def test_the_adapters_own_tokenizer_is_the_one_that_counts(small, tmp_path):
    adapter = save_adapter(tmp_path / "adapter", factors(small), **SETTINGS)
    assert not serious(dtype_lint.check(adapter, "bf16", base=small))
    tokenizer = json.loads((small / "tokenizer.json").read_text())
    words = tokenizer["model"]["vocab"]
    words |= {f"new{number}": len(words) + number for number in range(8)}
    (adapter / "tokenizer.json").write_text(json.dumps(tokenizer))
    shutil.copy(small / "tokenizer_config.json", adapter)
    assert only(serious(dtype_lint.check(adapter, "bf16", base=small))).rule == "tokenizer-mismatch"


def test_other_processes_find_the_same(small, tmp_path):
    tensors = changed(factors(small), "B", 7, 1e7) | {f"{DOWN}.lora_magnitude_vector": np.full(64, 1e6, np.float32)}
    adapter = save_adapter(tmp_path / "adapter", tensors, **SETTINGS, use_dora=True)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        theirs = dtype_lint.check(adapter, "fp16", base=small, executor=executor)
    ours = dtype_lint.check(adapter, "fp16", base=small)
    assert ours.verdict == "fail"
    assert [each.message for each in theirs.findings] == [each.message for each in ours.findings]


@pytest.mark.parametrize("remote", ["adapter", "base"])
def test_either_can_be_on_the_hub(remote, small, hub, tmp_path):
    adapter = save_adapter(tmp_path / "adapter", changed(factors(small), "B", 7, 1e7), **SETTINGS)
    expected = dtype_lint.check(adapter, "fp16", base=small)
    hub.folder, source, base = (adapter, REPO, small) if remote == "adapter" else (small, adapter, REPO)
    with ThreadPoolExecutor(1) as pool:
        for executor in (None, pool):
            report = dtype_lint.check(source, "fp16", base=base, executor=executor)
            assert [each.message for each in report.findings] == [each.message for each in expected.findings] != []


def test_fix_is_refused_and_not_offered(small, tmp_path):
    weights = small_language_model.tensors()
    weights["model.layers.0.mlp.up_proj.weight"] *= 2e5
    weights["model.layers.0.mlp.down_proj.weight"] /= 2e2
    base = small_language_model.write(tmp_path / "large", weights)
    adapter = save_adapter(tmp_path / "adapter", factors(base), **SETTINGS)
    assert "dtype-lint fix" in cli("check", base, "-t", "fp16").output
    result = cli("check", adapter, "--base", base, "-t", "fp16")
    assert (result.exit_code, "dtype-lint fix" in result.output) == (1, False)
    result = cli("fix", adapter, "--base", base, "--output-dir", tmp_path / "out")
    assert (result.exit_code, "merge_and_unload" in result.output) == (2, True)


def test_a_card_remembers_the_base_and_notices_a_change_in_it(small, tmp_path):
    adapter = save_adapter(tmp_path / "adapter", factors(small), **SETTINGS)
    assert cli("card", adapter, "--base", small).exit_code == 0
    assert cli("card", adapter, "--check").exit_code == 0
    weights = small_language_model.tensors()
    save(small, weights | {"model.norm.weight": 2 * weights["model.norm.weight"]}, config_of(small))
    assert cli("card", adapter, "--check").exit_code == 1


@pytest.mark.parametrize(
    ("settings", "base", "message"),
    [
        ({"r": 0}, LLAMA, r"adapter_config.json: .*\$.r"),
        ({"rank_pattern": {"(": 2}}, LLAMA, "adapter_config.json: .* cannot be used as a regular expression"),
        ({"target_modules": "("}, LLAMA, r"adapter_config.json: '\(' cannot be used as a regular expression"),
        ({"target_modules": "a{999999999}"}, LLAMA, "adapter_config.json: .* repeat counts are too large"),
        ({}, "./no/such/folder", "the base cannot be read"),
        ({}, None, "is an adapter itself"),
    ],
)
def test_bad_input_is_refused(settings, base, message, tmp_path):
    with pytest.raises(dtype_lint.DtypeLintError, match=message):
        dtype_lint.check(save_adapter(tmp_path, factors(LLAMA), **SETTINGS | settings), base=base or tmp_path)


def test_a_base_of_few_bits_is_allowed_its_own_error_against_a_reference(tmp_path):
    module = "model.layers.0.self_attn.q_proj"
    assert config_of(QUANTIZED / "mlx-affine")["quantization"][module]["bits"] == 2
    tensors = {f"{module}.lora_A.weight": noise(4, 128), f"{module}.lora_B.weight": noise(128, 4, scale=1e-4)}
    adapter = save_adapter(tmp_path, tensors, r=4, target_modules=[module])
    assert not serious(dtype_lint.check(adapter, "bf16", base=QUANTIZED / "mlx-affine", reference=LLAMA))


def test_a_whole_model_takes_no_base():
    with pytest.raises(dtype_lint.DtypeLintError, match="--base is for an adapter"):
        dtype_lint.check(LLAMA, base=LLAMA)


@pytest.mark.hub
def test_an_adapter_that_makes_smollm2_overflow_fails_and_a_healthy_one_is_quiet(tmp_path):
    smol = Path(snapshot_download(SMOL, allow_patterns=["*.json", "model.safetensors"], ignore_patterns="*/*"))
    module = "model.layers.11.mlp.down_proj"
    healthy, settings = factors(smol, module), SETTINGS | {"target_modules": [module]}
    assert not dtype_lint.check(save_adapter(tmp_path / "healthy", healthy, **settings), "fp16", base=SMOL).findings
    adapter = save_adapter(tmp_path / "overflows", changed(healthy, "B", 100, 3e3), **settings)
    assert not dtype_lint.check(adapter, "fp16").findings
    found = dtype_lint.check(adapter, "fp16", base=SMOL).findings[0]
    assert (found.severity, found.evidence, found.module, found.channel) == ("error", "reproduced", module, 100)
