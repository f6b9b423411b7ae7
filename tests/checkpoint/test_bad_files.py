"""Bad input exits 2 with one line that names the file and the cause."""

import itertools
import json
import os
import pickle
import random

import pytest
import safetensors

import dtype_lint
from dtype_lint.checkpoint.header import read_header
from dtype_lint.numerics.dtypes import DTYPES
from dtype_lint.storage.local import LocalStore
from dtype_lint.util.progress import no_progress
from dtype_lint.weights import config_patterns
from tests.support.checkpoints import QUANTIZED, config_of, file_bytes, load, noise, save
from tests.support.running import cli

REAL = (QUANTIZED / "llama-bf16/model.safetensors").read_bytes()


def entry(begin=0, end=8, shape=(2,), dtype="F32"):
    return {"dtype": dtype, "shape": list(shape), "data_offsets": [begin, end]}


def assert_refused(source, *words):
    result = cli("check", source)
    assert (result.exit_code, result.stdout, len(result.stderr.splitlines())) == (2, "", 1), result.stderr
    assert all(word in result.stderr for word in words), result.stderr
    assert "crashed" not in result.stderr


BAD_FILES = {
    "is empty": b"",
    "truncated: only 3": b"abc",
    "truncated: the header": REAL[:100],
    "truncated: its tensors": REAL[:-1],
    "trailing bytes": REAL + b"\0",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n",
    "HTML page": b"\n<!DOCTYPE html><html><body>Sign in</body></html>",
    "GGUF": b"GGUF\x03\0\0\0" + bytes(64),
    "zip archive": b"PK\x03\x04" + b"\x08" * 64,
    "pickle": pickle.dumps({"weight": [1.0] * 9}),
    "overlap": file_bytes({"a": entry(), "b": entry(4, 12)}, bytes(12)),
    "gap": file_bytes({"a": entry(4, 12)}, bytes(12)),
    "impossible offsets": file_bytes({"a": entry(8, 0)}, bytes(8)),
    "Expected `int` >= 0": file_bytes({"a": entry(-8, 0)}, bytes(8)),
    "does not match the 8 bytes": file_bytes({"a": entry(shape=[1 << 62] * 30)}, bytes(8)),
    "does not match the 0 bytes": file_bytes({"a": entry(0, 0, shape=[0, 1 << 62, 1 << 62])}),
    "tensors need": file_bytes({"a": entry(0, 1 << 50, shape=[1 << 48])}, bytes(8)),
    "unknown dtype 'F17'": file_bytes({"a": entry(dtype="F17")}, bytes(8)),
    "the limit is 100,000,000": (1 << 40).to_bytes(8, "little") + b"{}",
    "nested too deeply": file_bytes(b'{"a":' + b"[" * 200_000 + b"]" * 200_000 + b"}"),
    "is over 65,536 bytes": file_bytes({"a": entry(shape=[1] * 100_000)}),
    "more than 4,000,000 keys": file_bytes(b"{" + b'"":0,' * 4_000_001 + b"}"),
    "not valid safetensors JSON": file_bytes(b'{"a\xff": 1}'),
    "holds no tensors": file_bytes({}),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file(cause, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(BAD_FILES[cause])
    assert_refused(tmp_path, "model.safetensors", cause)


def test_the_converter_is_offered_only_where_it_is_needed_and_can_work(tmp_path):
    for name in ("training_args.bin", "openvino_model.bin", "ggml-base.bin"):
        (tmp_path / name).write_bytes(BAD_FILES["pickle"])
    assert cli("check", tmp_path).stderr.endswith("no safetensors weights\n")
    (tmp_path / "model.onnx").write_bytes(b"\x08\x07\x12\x07pytorch" * 9)
    assert_refused(tmp_path / "model.onnx", "ONNX", "Check the safetensors model")
    (tmp_path / "pytorch_model.bin").write_bytes(BAD_FILES["pickle"])
    (tmp_path / "model.safetensors.index.json").write_text("{}")
    assert_refused(tmp_path / "pytorch_model.bin", "Check model.safetensors.index.json")


def test_sources_with_no_weights(tmp_path):
    assert_refused(tmp_path / "absent", "absent", "no such file or folder")
    assert_refused(tmp_path, "no safetensors weights")
    (tmp_path / "pytorch_model.bin").write_bytes(BAD_FILES["pickle"])
    assert_refused(tmp_path, "pytorch_model.bin is a pickle")
    assert_refused(tmp_path / "pytorch_model.bin", "pickle")
    (tmp_path / "model.safetensors").symlink_to(tmp_path / "gone")
    assert_refused(tmp_path, "model.safetensors", "No such file")
    os.mkfifo(tmp_path / "pipe")
    assert_refused(tmp_path / "pipe", "not a regular file")


@pytest.mark.parametrize(
    "shard", ["../outside.safetensors", "/outside.safetensors", "a/../../b.safetensors", "..\\b", "C:\\b"]
)
def test_an_index_that_leads_outside_its_folder(shard, tmp_path):
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"a": shard}}))
    assert_refused(tmp_path, "index.json", "leads outside")


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("config.json", "{", "not valid JSON"),
        ("config.json", "[]", "JSON object"),
        ("config.json", "[" * 100_000, "nested too deeply"),
        (
            "config.json",
            '{"quantization_config": {"quant_method": "gptq", "bits": "four"}}',
            "quantization_config.bits",
        ),
        (
            "config.json",
            '{"quantization_config": {"quant_method": "compressed-tensors", "ignore": ["re:("]}}',
            "regular expression",
        ),
        ("model.safetensors.index.json", '{"weight_map": [1]}', "no weight_map"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_side_file(file, text, cause, tmp_path):
    (save(tmp_path, {"m.weight": noise(2, 2)}) / file).write_text(text)
    assert_refused(tmp_path, file, cause)


SLOW = r"(?:.|.|.)*(?:.|.)*\d\d\d\d\d"
BAD_PATTERNS = {
    "too long to match": SLOW,
    "repeat counts": "a{99999999999}",
    "repeat counts are": "((a{1000}){1000}){1000}",
    "repeat counts are too": "(" * 40 + "a" + ")+" * 40,
    "nested too deeply": "(" * 2000 + ")" * 2000,
    "longer than": "a" * 100_000,
    "not supported": "(?R)",
    "is not supported": "(?x)a{9 9 9 9 9 9 9 9 9}",
}
PLACES_FOR_A_PATTERN = {
    "ignore": ("ct-nvfp4", lambda pattern: {"ignore": [f"re:{pattern}"]}),
    "targets": ("ct-nvfp4", lambda pattern: {"config_groups": {"a": {"targets": [f"re:{pattern}"], "weights": {}}}}),
    "dynamic skip": ("gptq", lambda pattern: {"dynamic": {f"-:{pattern}": {}}}),
    "dynamic override": ("gptq", lambda pattern: {"dynamic": {pattern: {"bits": 4}}}),
    "skip modules": ("bnb-nf4", lambda pattern: {"llm_int8_skip_modules": [rf"{pattern}\b"]}),
}


def with_settings(folder, fixture, settings):
    config = config_of(QUANTIZED / fixture)
    config["quantization_config"] |= settings
    return save(folder, load(QUANTIZED / fixture), config)


@pytest.mark.parametrize("place", PLACES_FOR_A_PATTERN)
@pytest.mark.parametrize("cause", BAD_PATTERNS)
def test_a_pattern_that_would_hang_or_crash(cause, place, tmp_path, monkeypatch):
    monkeypatch.setattr(config_patterns, "BUDGET_SECONDS", 0.05)
    fixture, settings = PLACES_FOR_A_PATTERN[place]
    assert_refused(with_settings(tmp_path, fixture, settings(BAD_PATTERNS[cause])), "config.json", cause)


def test_a_pattern_that_only_some_engines_read_as_one_is_limited_too(tmp_path, monkeypatch):
    monkeypatch.setattr(config_patterns, "BUDGET_SECONDS", 0.05)
    with_settings(tmp_path, "awq", {"modules_to_not_convert": [SLOW]})
    others = {name: tensor for name, tensor in load(tmp_path).items() if "layers.1.mlp.up_proj" not in name}
    save(tmp_path, others | {"model.layers.1.mlp.up_proj.weight": noise(256, 128)})
    assert_refused(tmp_path, "config.json", "too long to match")


def test_patterns_share_one_time_budget(monkeypatch):
    monkeypatch.setattr(config_patterns.time, "thread_time", itertools.count(step=0.1).__next__)
    patterns = config_patterns.ConfigPatterns("config.json")
    matchers = [patterns.regexes([f"a{number}"]) for number in range(100)]
    assert matchers[1]("a1")
    with pytest.raises(dtype_lint.SourceError, match=r"config\.json: its patterns take too long"):
        any(matches("b") for matches in matchers)


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -4, 10**30])
@pytest.mark.parametrize("key", ["bits", "group_size"])
def test_an_impossible_number_names_its_file_and_key(key, value, tmp_path):
    save(tmp_path, load(QUANTIZED / "gptq"), {})
    (tmp_path / "quantize_config.json").write_text(json.dumps({"bits": 4, key: value}))
    assert_refused(tmp_path, f"quantize_config.json: {key}: ")


def test_a_file_that_shrinks_during_the_scan(tmp_path):
    file = save(tmp_path, {"m.weight": noise(64, 64)}) / "model.safetensors"

    def shrink(*arguments):
        os.truncate(file, 500)
        return no_progress(*arguments)

    with pytest.raises(dtype_lint.SourceError, match=r"model\.safetensors: the file was changed or removed"):
        dtype_lint.check(tmp_path, progress=shrink)


def _random_file(rng):
    header, position = {}, 0
    for number in range(rng.randrange(4)):
        dtype, shape = rng.choice(list(DTYPES)), [rng.choice([0, 1, 2, 3, 4]) for _ in range(rng.randrange(3))]
        size = DTYPES[dtype].bits * (shape[0] * shape[-1] if len(shape) == 2 else sum(shape) if shape else 1) // 8
        header[f"t{number}"] = entry(position, position := position + size, shape, dtype)
    for _ in range(rng.choice([0, 0, 1, 2]) if header else 0):
        victim, key = rng.choice(list(header.values())), rng.choice(["dtype", "shape", "data_offsets", "extra"])
        victim[key] = rng.choice(
            [None, "F32", "f32", [], [0], [2], [0, 0], [0, 4], [-1, 3], [1.0], [0, 1, 2], [1 << 64], {}]
        )
    if rng.random() < 0.3:
        header["__metadata__"] = rng.choice([None, {}, {"a": "b"}, {"a": 1}, "text"])
    items = list(header.items())
    rng.shuffle(items)
    text = rng.choice([b"", b"", b" "]) + json.dumps(dict(items)).encode() + rng.choice([b"", b"", b"  ", b"\0"])
    return file_bytes(text, bytes(max(position + rng.choice([0, 0, 0, 0, 1, -1]), 0)))


def test_our_parser_accepts_exactly_what_the_safetensors_library_does(tmp_path):
    rng, accepted = random.Random(0), 0
    for _ in range(1500):
        data = _random_file(rng)
        (tmp_path / "file").write_bytes(data)
        try:
            theirs = {
                name: (info["dtype"], info["shape"], len(info["data"])) for name, info in safetensors.deserialize(data)
            }
        except safetensors.SafetensorError:
            theirs = None
        try:
            tensors = read_header(LocalStore(tmp_path), "file").tensors
            ours = {tensor.name: (tensor.dtype, list(tensor.shape), tensor.nbytes) for tensor in tensors}
        except dtype_lint.SourceError:
            ours = None
        assert ours == theirs, data
        accepted += ours is not None
    assert 200 < accepted < 1300


def test_a_number_of_bits_is_asked_for_as_a_whole_number(tmp_path):
    save(tmp_path, {"m.weight": noise(4, 4)}, {"quantization_config": {"quant_method": "gptq", "bits": 100}})
    with pytest.raises(dtype_lint.SourceError, match=r"bits: expected `int` <= 64$"):
        dtype_lint.check(tmp_path, "bf16")
