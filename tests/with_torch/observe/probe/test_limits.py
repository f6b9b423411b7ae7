"""Many inputs, a machine that runs out of something, and configs that ask for too much."""

import errno
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import dtype_lint
from dtype_lint.errors import DtypeLintError
from dtype_lint.observe.probe import lockstep
from dtype_lint.observe.probe.forward import ProbeForward
from dtype_lint.observe.probe.inputs import batches, media
from dtype_lint.observe.probe.loading import conversion, sources
from tests.support import tiny_models
from tests.support.checkpoints import config_of, load, save
from tests.support.reference_run import probe_result
from tests.support.running import cli


@pytest.fixture
def llama(tmp_path):
    return tiny_models.save("llama", tiny_models.build("llama"), tmp_path / "llama")


@pytest.fixture
def waves(monkeypatch):
    seen, run = [], ProbeForward.run
    monkeypatch.setattr(ProbeForward, "run", lambda self, wave, read: seen.append(wave) or run(self, wave, read))
    return seen


@pytest.mark.parametrize("name", ["llama", "qwen3-moe", "gemma3-vision"])
def test_waves_give_the_result_of_one_pass(name, tmp_path, monkeypatch, waves):
    """Every input overflows in the last layer. Only the last prompt does so in the first, which must come first."""
    model = tiny_models.build(name)
    decoder = model.get_decoder()
    rare = tiny_models.byte_tokenizer()("\x07")["input_ids"][0]
    decoder.embed_tokens.weight.data[:, 5] = 0
    decoder.embed_tokens.weight.data[rare, 5] = 100
    decoder.layers[0].self_attn.v_proj.weight.data[3, 5] = 20_000
    decoder.layers[1].self_attn.v_proj.weight.data[7, 6:] = 60_000
    folder = tiny_models.save(name, model, tmp_path)
    prompts = ["ring \x07 " + "long " * 9, *("word " * count for count in range(1, 7))]

    monkeypatch.setattr(batches, "_WAVE_SHAPES", len(prompts))
    whole = probe_result(folder, prompts)
    assert len(waves) == 1
    monkeypatch.setattr(batches, "_WAVE_TOKENS", 20)
    split = probe_result(folder, prompts)
    assert len(waves) > 5

    def places(result):
        return [(each.peak.module, each.peak.channel, each.peak.input, set(each.holders)) for each in result.overflows]

    assert split.overflows[0].peak.module.endswith("layers.0.self_attn.v_proj")
    assert split.overflows[0].peak.input == "your --prompt number 1"
    assert any("layers.1" in excess.peak.module for excess in split.overflows)
    assert places(split) == places(whole)
    assert split.module_peaks == pytest.approx(whole.module_peaks, rel=1e-4)
    assert (split.inputs, split.unreached_experts, split.skipped) == (whole.inputs, whole.unreached_experts, [])


def test_a_wave_is_bounded_and_cut_prompts_share_one_remark(llama, waves):
    result = probe_result(llama, ["x" * length for length in (*range(1, 21), *[600] * 10)])
    assert sum("--prompt" in label for label in result.inputs) == 30
    for wave in waves[1:]:
        assert len(wave) <= batches._WAVE_SHAPES
        assert sum(batch.arguments["input_ids"].numel() for batch in wave) <= batches._WAVE_TOKENS
    [remark] = result.remarks
    assert "first 510 tokens" in remark


def test_images_are_decoded_only_when_their_wave_is_near(tmp_path, monkeypatch, waves):
    folder = tiny_models.save("vit", tiny_models.build("vit"), tmp_path / "model")
    paths = [tmp_path / f"{number}.png" for number in range(12)]
    for path in paths:
        Image.new("RGB", (20, 20)).save(path)
    waves_before, read = [], media.read_image
    monkeypatch.setattr(media, "read_image", lambda path: waves_before.append(len(waves)) or read(path))
    assert probe_result(folder, images=paths).inputs[-12:] == [f"the image {path}" for path in paths]
    assert np.bincount(waves_before).max() <= 5


def no_memory(*_, **__):
    raise MemoryError


def allocator_refuses(*_, **__):
    torch.empty(1 << 60, dtype=torch.uint8, device="cpu")


def wrapped(*_, **__):
    raise ValueError("could not build the model") from MemoryError()


def no_threads(*_, **__):
    raise RuntimeError("can't start new thread")


def disk_full(*_, **__):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize(
    ("owner", "method", "failure"),
    [
        (conversion, "build_on_meta", no_memory),
        (conversion, "build_on_meta", wrapped),
        (batches.InputEncoder, "_complete", allocator_refuses),
        (sources.WeightFile, "rows", no_memory),
        (transformers.models.llama.modeling_llama.LlamaMLP, "forward", allocator_refuses),
        (lockstep._Runner, "start", no_threads),
        (Path, "write_bytes", disk_full),
    ],
)
def test_a_probe_that_dies_is_an_error(owner, method, failure, llama, monkeypatch):
    monkeypatch.setattr(owner, method, failure)
    with pytest.raises(DtypeLintError, match="the probe could not finish"):
        dtype_lint.check(llama, "fp16", probe=True)
    assert cli("check", llama, "--target", "fp16", "--probe").exit_code == 2
    for thread in threading.enumerate():
        if isinstance(thread, lockstep._Runner):
            thread.join()  # The other batches were told to stop.


def test_a_model_whose_code_fails_is_skipped(llama, monkeypatch):
    monkeypatch.setattr(transformers.models.llama.modeling_llama.LlamaMLP, "forward", lambda _, x: x @ x)
    result = probe_result(llama)
    assert (result.inputs, result.misfits, [skipped.name for skipped in result.skipped]) == ([], [], ["probe (text)"])


@pytest.mark.parametrize(
    ("name", "key", "said"),
    [
        ("llama", "num_hidden_layers", "num_hidden_layers to 1,000,000,000"),
        ("qwen3", "num_hidden_layers", "num_hidden_layers to 1,000,000,000"),
        ("gpt2", "n_layer", "n_layer to"),
        ("t5", "num_decoder_layers", "num_decoder_layers to"),
        ("qwen3-moe", "num_local_experts", "num_local_experts to"),
        ("bert-tokens", "num_labels", "num_labels to"),
        ("gemma3-vision", "vision_config.num_hidden_layers", "num_hidden_layers to"),
        ("llama", "vocab_size", "larger than the whole checkpoint"),
        ("llama", "head_dim", "larger than the whole checkpoint"),
        ("bert", "max_position_embeddings", "larger than the whole checkpoint"),
    ],
)
def test_a_count_that_the_tensors_cannot_supply_is_refused(name, key, said, tmp_path):
    folder = tiny_models.save(name, tiny_models.build(name), tmp_path)
    config = config_of(folder)
    section, _, own = key.rpartition(".")
    (config[section] if section else config)[own] = 10**9
    [skipped] = probe_result(save(folder, load(folder), config)).skipped
    assert said in skipped.reason


def test_building_stops_at_too_many_modules_whatever_the_key(llama, monkeypatch):
    def endless(self, config):
        torch.nn.Module.__init__(self)
        self.parts = torch.nn.ModuleList(torch.nn.Identity() for _ in range(10**9))

    monkeypatch.setattr(transformers.models.llama.modeling_llama.LlamaMLP, "__init__", endless)
    [skipped] = probe_result(llama).skipped
    assert "modules, far more than" in skipped.reason
