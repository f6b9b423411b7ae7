"""Synthetic adapters that PEFT or an engine would not load as they are, and one whose base was rescaled."""

import pytest

import dtype_lint
from tests.support.adapters import save_adapter
from tests.support.checkpoints import BF16, QUANTIZED, config_of, load, noise, save
from tests.support.running import serious

LLAMA = QUANTIZED / "llama-bf16"
DOWN = "layers.0.mlp.down_proj"


def lora(folder, start="model.", further=(), **config):
    tensors = {f"{start}{DOWN}.lora_A.weight": noise(8, 256), f"{start}{DOWN}.lora_B.weight": noise(128, 8, seed=1)}
    settings = {"r": 8, "target_modules": ["down_proj"], "layers_to_transform": [0], "layers_pattern": "layers"}
    return save_adapter(folder, tensors | dict(further), **settings | config)


def outcomes(adapter, base=LLAMA, **options):
    report = dtype_lint.check(adapter, "bf16", run=False, **({"base": base} if base else {}), **options)
    return [finding.outcome for finding in serious(report) if finding.rule.startswith("adapter-")]


@pytest.mark.parametrize(
    ("start", "task", "expected"),
    [
        ("model.", "CAUSAL_LM", []),
        ("", "FEATURE_EXTRACTION", []),
        ("", "CAUSAL_LM", ["prefix"]),
        ("base_model.model.model.", None, ["prefix"]),
        ("_orig_mod.model.", None, ["prefix"]),
        ("model.model.", None, ["prefix"]),
        ("model.language_model.", None, ["prefix"]),
        ("transformer.", None, ["prefix"]),
    ],
)
def test_names_that_the_loaded_model_does_not_have(start, task, expected, tmp_path):
    assert outcomes(lora(tmp_path, start, task_type=task)) == expected


@pytest.mark.parametrize(
    "config", [{"task_type": "CAUSAL"}, {"bias": "some"}, {"target_modules": ".*0.mlp.down_proj"}], ids=str
)
def test_a_config_that_peft_refuses(config, tmp_path):
    assert outcomes(lora(tmp_path, **config)) == ["refused-config"]


def test_a_file_that_peft_does_not_look_for(tmp_path):
    (lora(tmp_path) / "adapter_model.safetensors").rename(tmp_path / "lora.safetensors")
    assert outcomes(tmp_path) == ["file-name"]


def test_a_base_that_is_absent_is_an_error_even_if_the_adapter_cannot_be_merged(tmp_path):
    with pytest.raises(dtype_lint.SourceError, match="the base cannot be read"):
        outcomes(lora(tmp_path / "adapter", unheard_of=True), tmp_path / "absent")


@pytest.mark.parametrize(
    "config",
    [{"r": "\ud800"}, {"rank_pattern": {"a": "\ud800"}}, {"lora_alpha": 10**400}],
    ids=["r", "pattern", "alpha"],
)
def test_a_setting_that_cannot_be_read_is_named_without_a_crash(config, tmp_path):
    with pytest.raises(dtype_lint.SourceError, match=r"adapter_config\.json"):
        outcomes(lora(tmp_path, **config))


def test_a_module_to_save_is_matched_only_at_a_dot(tmp_path):
    gain = {"model.norm.weight": load(LLAMA)["model.norm.weight"]}
    assert outcomes(lora(tmp_path, further=gain, modules_to_save=["norm"])) == []


@pytest.mark.parametrize(
    ("engine", "config", "expected"),
    [
        ("vllm", {"use_dora": True}, ["refused"]),
        ("sglang", {"use_dora": True}, ["refused"]),
        ("transformers", {"use_dora": True}, []),
        ("vllm", {"modules_to_save": ["score"], "bias": "none", "init_lora_weights": True}, []),
        ("vllm", {"modules_to_save": ["score", "lm_head"]}, ["refused"]),
        ("sglang", {"alpha_pattern": {"down_proj": 32}}, ["scale"]),
        ("sglang", {"alpha_pattern": {"q_proj": 32}}, []),
    ],
)
def test_what_an_engine_does_with_an_adapter_that_is_not_merged(engine, config, expected, tmp_path):
    assert outcomes(lora(tmp_path, **config), base=None, engine=engine) == expected


def test_an_adapter_for_the_original_does_not_fit_a_rescaled_copy(tmp_path):
    tensors = load(LLAMA)
    tensors[f"model.{DOWN}.weight"] *= BF16(2**22)
    original, copy = save(tmp_path / "original", tensors, config_of(LLAMA)), tmp_path / "copy"
    assert dtype_lint.fix(original, copy, "fp16").outcome == "written"
    for trained_on, expected in (("org/original", ["for-the-original"]), (None, ["rescaled-base"]), (str(copy), [])):
        adapter = lora(tmp_path / "adapter", base_model_name_or_path=trained_on)
        assert outcomes(adapter, copy) == expected
    assert outcomes(adapter, original) == []
