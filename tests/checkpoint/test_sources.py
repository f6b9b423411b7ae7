"""The shapes that a local source comes in, and their ordinary oddities."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dtype_lint
from dtype_lint.checkpoint.copies import read_variants
from dtype_lint.checkpoint.source import open_checkpoint
from tests.support.checkpoints import QUANTIZED, config_of, load, noise, save, save_file, save_in_odd_shards, with_value
from tests.support.running import is_read_whole_and_quiet, only, serious, verdict_but_for_text

LLAMA = QUANTIZED / "llama-bf16"
GOOD = {"m.weight": noise(4, 4)}
BAD = {"m.weight": with_value(noise(4, 4), (1, 1), np.nan)}
NVFP4 = QUANTIZED / "ct-nvfp4"
LORA = {"q_proj.lora_A.weight": noise(2, 8), "q_proj.lora_B.weight": noise(8, 2) * 0}


def opened(source, *targets):
    with ThreadPoolExecutor(1) as executor:
        return read_variants(open_checkpoint(str(source), None, executor), targets, executor)


def test_a_folder_an_index_and_a_file_give_the_same_result(tmp_path):
    sharded = save(tmp_path / "модель 模型", load(LLAMA), config_of(LLAMA), shards=3)
    sources = (LLAMA, LLAMA / "model.safetensors", sharded, sharded / "model.safetensors.index.json")
    first, *others = ((report.coverage, report.layers) for report in dtype_lint.check_all(sources, "fp16").reports)
    assert others == [first] * 3


def test_shards_with_no_index_are_one_model_and_a_missing_one_is_noticed(tmp_path):
    save(tmp_path, load(LLAMA), config_of(LLAMA), shards=3)
    (tmp_path / "model.safetensors.index.json").unlink()
    assert only(serious(dtype_lint.check(tmp_path, "fp16"))).outcome == "no-index"
    (tmp_path / "model-00002-of-00003.safetensors").unlink()
    report = dtype_lint.check(tmp_path, "bf16")
    assert only(serious(report)).outcome == "some-shards"
    assert "only 2 of" in report.coverage.skipped[0].reason


def test_a_diffusers_repo(tmp_path):
    components = {
        "unet": ["diffusers", "UNet"],
        "vae": ["diffusers", "AutoencoderKL"],
        "text_encoder": ["transformers", "CLIPTextModel"],
    }
    (tmp_path / "model_index.json").write_text(
        json.dumps(components | {"scheduler": ["diffusers", "DDIMScheduler"], "checker": [None, None]})
    )
    save_file(tmp_path / "unet/diffusion_pytorch_model.safetensors", GOOD)
    save_file(tmp_path / "unet/diffusion_pytorch_model.fp16.safetensors", BAD)
    save_file(tmp_path / "vae/diffusion_pytorch_model.fp16.safetensors", BAD)
    save_file(tmp_path / "everything.safetensors", BAD)
    report = dtype_lint.check(tmp_path, "bf16")
    assert (only(report.findings).module, report.coverage.tensors.total) == ("vae/m", 2)
    assert {"text_encoder/", "scheduler/scheduler_config.json"} <= {entry.name for entry in report.coverage.skipped}
    save_file(tmp_path / "unet/diffusion_pytorch_model.safetensors", {"m.weight": noise(64, 64)})
    assert dtype_lint.check(tmp_path, "bf16").count("error") == 2  # the root file is now too small to be a copy


@pytest.mark.parametrize(
    "copy",
    [
        "consolidated.safetensors",
        "model.fp16.safetensors",
        "original/model.safetensors",
        "checkpoint-500/model.safetensors",
    ],
)
def test_one_copy_is_checked_and_the_report_says_which(copy, tmp_path):
    save_file(tmp_path / copy, BAD)
    report = dtype_lint.check(save(tmp_path, GOOD), "bf16")
    assert (verdict_but_for_text(report), report.files) == ("pass", ["model.safetensors"])
    assert copy in only(report.remarks)


@pytest.mark.parametrize("target", ["fp16", "bf16", "fp32", "fp8"])
def test_the_variant_named_after_the_target_is_checked_beside_the_default(target, tmp_path):
    for variant in ("fp16", "bf16", "fp32", "fp8"):
        save_file(tmp_path / f"model.{variant}.safetensors", BAD)
    report = dtype_lint.check(save(tmp_path, BAD), target)
    assert {found.module for found in report.findings if found.severity == "error"} == {"m", f"{target}-variant/m"}
    assert report.files == ["model.safetensors", f"model.{target}.safetensors"]


def test_the_variant_of_an_implied_target_is_checked(tmp_path):
    save_file(tmp_path / "model.fp16.safetensors", BAD)
    save(tmp_path, GOOD)
    assert (
        verdict_but_for_text(dtype_lint.check(tmp_path)),
        verdict_but_for_text(dtype_lint.check(tmp_path, gpu="t4")),
    ) == ("pass", "fail")


@pytest.mark.parametrize("index", ["model.safetensors.index.fp16.json", "model.safetensors.fp16.index.json"])
def test_a_variant_and_its_faults_belong_to_one_target(index, tmp_path):
    shards = [f"model.fp16-0000{number}-of-00002.safetensors" for number in (1, 2)]
    save_file(tmp_path / shards[0], GOOD)
    (tmp_path / index).write_text(json.dumps({"weight_map": {"m.weight": shards[0], "n.weight": shards[1]}}))
    checkpoint = opened(save(tmp_path, GOOD, {"model_type": "llama"}), "fp16", "bf16")
    half, other = checkpoint.for_target("fp16"), checkpoint.for_target("bf16")
    assert [(part.variant, part.model_types()) for part in half.components] == [("", ["llama"]), ("fp16", ["llama"])]
    assert (only(half.index_faults).file, only(half.skipped).name) == (shards[1], shards[1])
    assert (other.weight_files, other.index_faults, other.skipped) == (["model.safetensors"], [], [])
    assert ("Left out" in only(half.remarks), f"copies of the model: {index}" in only(other.remarks)) == (False, True)


@pytest.mark.parametrize(("name", "tensors"), [("adapter_model", LORA), ("style", LORA), ("value_head", GOOD)])
def test_the_config_describes_only_the_main_model(name, tensors, tmp_path):
    extra = save_file(tmp_path / f"{name}.safetensors", tensors)
    save(tmp_path, load(NVFP4), config_of(NVFP4))
    assert serious(dtype_lint.check(tmp_path, "bf16")) == serious(dtype_lint.check(extra, "bf16")) == []
    described = {part.prefix: (bool(part.config), part.is_adapter) for part in opened(tmp_path).components}
    assert described == {"": (True, False), f"{name}/": (False, tensors is LORA)}


@pytest.mark.parametrize("name", ["gptq_model-4bit-128g.safetensors", "consolidated.safetensors"])
def test_a_model_with_an_unusual_name_keeps_its_config(name, tmp_path):
    (save(tmp_path, load(NVFP4), config_of(NVFP4)) / "model.safetensors").rename(tmp_path / name)
    save_file(tmp_path / "adapter_model.safetensors", LORA)
    save_file(tmp_path / "value_head.safetensors", GOOD)
    for source in (tmp_path, tmp_path / name):
        assert [(part.files, part.complete) for part in opened(source).components if part.config] == [([name], True)]


def test_equal_files_with_no_index_may_be_shards_and_the_report_says_so(tmp_path):
    (save_in_odd_shards(tmp_path, LLAMA, "mlp") / "model.safetensors.index.json").unlink()
    checkpoint = opened(tmp_path)
    assert [(bool(part.config), part.complete) for part in checkpoint.components] == [(True, False)] * 2
    assert [entry.name for entry in checkpoint.skipped] == ["layers-0.safetensors", "layers-1.safetensors"]


@pytest.mark.parametrize(
    ("names", "is_adapter"),
    [
        (["lora_unet_q.alpha", "lora_unet_q.lora_down.weight", "lora_unet_q.lora_up.weight"], True),
        (["attn.to_q.lora.down.weight", "attn.to_q.lora.up.weight"], True),
        (["q_proj.lora_a", "q_proj.lora_b", "lm_head.weight"], True),
        (["q_proj.base_layer.weight", "q_proj.lora_A.vision.weight", "q_proj.lora_B.vision.weight"], False),
        (["attn.w_lora.lora.0.weight", "attn.w_lora.lora.2.weight"], False),
    ],
)
def test_adapters_are_told_by_their_tensor_names(names, is_adapter, tmp_path):
    save(tmp_path, dict.fromkeys(names, noise(2, 2)))
    assert only(opened(tmp_path).components).is_adapter == is_adapter


def test_a_peft_adapter_is_told_by_its_config(tmp_path):
    save_file(tmp_path / "adapter_model.safetensors", {"prompt_embeddings": noise(4, 4)})
    (tmp_path / "adapter_config.json").write_text('{"peft_type": "PROMPT_TUNING"}')
    adapter = only(opened(tmp_path).components)
    assert (adapter.is_adapter, adapter.side_configs["adapter_config.json"]) == (True, {"peft_type": "PROMPT_TUNING"})


def test_a_shard_named_alone_is_a_fragment_if_an_index_says_so(tmp_path):
    shard = save_in_odd_shards(tmp_path, QUANTIZED / "modelopt-nvfp4", "input_scale") / "layers-0.safetensors"
    report = dtype_lint.check(shard, "bf16")
    assert (serious(report), "only 1 of the model's 2 shards" in only(report.coverage.skipped).reason) == ([], True)
    assert only(opened(shard).components).config
    (tmp_path / "model.safetensors.index.json").write_text("{")
    assert "index is malformed" in only(opened(shard).skipped).reason


@pytest.mark.parametrize("source", ["sub/deep/a.safetensors", "sub/deep", "sub"])
def test_an_index_in_a_folder_above_counts_too(source, tmp_path):
    (tmp_path / "sub/deep").mkdir(parents=True)
    save_file(tmp_path / "sub/deep/a.safetensors", GOOD)
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"m.weight": "sub/deep/a.safetensors", "n.weight": "b.safetensors"}}))
    report = dtype_lint.check(tmp_path / source, "bf16")
    assert (verdict_but_for_text(report), "1 of the model's 2 shards" in only(report.coverage.skipped).reason) == (
        "unproven",
        True,
    )
    for unrelated in ("{", json.dumps({"weight_map": {"m.weight": "a.safetensors", "n.weight": "b.safetensors"}})):
        index.write_text(unrelated)
        assert verdict_but_for_text(dtype_lint.check(tmp_path / source, "bf16")) == "pass"


@pytest.mark.parametrize("quantized", ["ct-nvfp4", "modelopt-fp8", "gptq"])
@pytest.mark.parametrize(
    ("copy", "is_named"),
    [("model.fp16.safetensors", False), ("model.fp16.safetensors", True), ("consolidated.safetensors", True)],
)
def test_a_float_copy_is_not_held_to_the_quantization_config(quantized, copy, is_named, tmp_path):
    folder = shutil.copytree(QUANTIZED / quantized, tmp_path / "model")
    save_file(folder / copy, load(LLAMA))
    report = dtype_lint.check(folder / copy if is_named else folder, "fp16")
    assert (serious(report), f"{copy} is not quantized" in " ".join(report.remarks)) == ([], True)


def test_a_float_file_that_is_the_only_model_is_held_to_it(tmp_path):
    save_file(tmp_path / "model.fp16.safetensors", load(LLAMA))
    shutil.copy(NVFP4 / "config.json", tmp_path)
    assert only(serious(dtype_lint.check(tmp_path / "model.fp16.safetensors", "fp16"))).rule == "ignore-list-mismatch"


MISTRAL_NAMES = {
    "model.embed_tokens": "tok_embeddings",
    "lm_head": "output",
    "model.": "",
    "post_attention_layernorm": "ffn_norm",
    "input_layernorm": "attention_norm",
    **{f"self_attn.{name}_proj": f"attention.w{name}" for name in "qkvo"},
    **{f"mlp.{name}_proj": f"feed_forward.w{number}" for number, name in enumerate(("gate", "down", "up"), 1)},
}


@pytest.mark.parametrize("kind", ["text", "multimodal", "experts", "quantized"])
def test_mistrals_own_names_are_no_fault_under_the_config_beside_them(kind, tmp_path):
    tensors, config = load(LLAMA), config_of(LLAMA) | {"model_type": "mistral", "architectures": ["MistralForCausalLM"]}
    for old, new in MISTRAL_NAMES.items():
        tensors = {name.replace(old, new): tensor for name, tensor in tensors.items()}
    if kind == "multimodal":
        tower = {"model_type": "pixtral", "num_hidden_layers": 3, "hidden_size": 8}
        tensors |= {f"vision_encoder.transformer.layers.{n}.attention.wq.weight": noise(8, 8) for n in range(3)}
        config = {"model_type": "mistral3", "text_config": config, "vision_config": tower}
        config["architectures"] = ["Mistral3ForConditionalGeneration"]
    elif kind == "experts":
        tensors = {name.replace("forward.", f"forward.experts.{n}."): tensors[name] for name in tensors for n in (0, 1)}
        tensors |= {f"layers.{n}.feed_forward.gate.weight": noise(2, config["hidden_size"]) for n in (0, 1)}
        config |= {"model_type": "mixtral", "architectures": ["MixtralForCausalLM"], "num_local_experts": 2}
    elif kind == "quantized":
        config["quantization_config"] = config_of(NVFP4)["quantization_config"]
    save(tmp_path, load(LLAMA), config)
    (tmp_path / "params.json").write_text(json.dumps({"dim": config_of(LLAMA)["hidden_size"], "n_layers": 2}))
    file = save_file(tmp_path / "consolidated.safetensors", tensors)
    assert serious(dtype_lint.check(file, "bf16")) == []


def test_other_weight_files_are_checked_too(tmp_path):
    save_file(tmp_path / "adapter_model.safetensors", BAD)
    assert only(dtype_lint.check(save(tmp_path, GOOD), "bf16").findings).module == "adapter_model/m"


def test_a_lone_lora_adapter(tmp_path):
    save_file(tmp_path / "adapter_model.safetensors", LORA)
    report = dtype_lint.check(tmp_path, "bf16")
    assert (report.verdict, is_read_whole_and_quiet(report)) == ("unproven", True)
    assert "--base" in report.questions["files"].reason


def test_symlinked_shards_as_in_the_hub_cache(tmp_path):
    real = save(tmp_path / "blobs", load(LLAMA), config_of(LLAMA), shards=2)
    (tmp_path / "snapshot").mkdir()
    for file in real.iterdir():
        (tmp_path / "snapshot" / file.name).symlink_to(file)
    assert verdict_but_for_text(dtype_lint.check(tmp_path / "snapshot", "fp16")) == "pass"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_with_a_bom_crlf_and_infinity(encoding, tmp_path):
    text = json.dumps(config_of(LLAMA) | {"time_step_limit": [0, float("inf")]}, indent=2).replace("\n", "\r\n")
    (save(tmp_path, load(LLAMA)) / "config.json").write_bytes(text.encode(encoding))
    report = dtype_lint.check(tmp_path, "fp16")
    assert (only(report.findings).outcome, report.coverage.patterns) == ("byte-order-mark", ["llama"])


def test_include_and_exclude_make_the_verdict_partial():
    folder = QUANTIZED / "ct-nvfp4"
    report = dtype_lint.check(folder, include="layers.1.mlp", exclude="*up_proj*")
    assert (verdict_but_for_text(report), report.coverage.partial, report.coverage.tensors.read) == (
        "unproven",
        True,
        8,
    )
    with pytest.raises(dtype_lint.SourceError, match="leave no tensor"):
        dtype_lint.check(folder, include="nothing")
