"""The files that are checked are those that a loader reads. All checkpoints here are synthetic."""

import json
import os

import numpy as np
import pytest
import safetensors

import dtype_lint
from dtype_lint.storage.store import MAX_JSON_BYTES
from tests.support import small_language_model as small
from tests.support.checkpoints import file_bytes, noise, save, save_file, with_value
from tests.support.running import only, serious

INDEX = "model.safetensors.index.json"
NORM = "model.norm.weight"
BPE = json.dumps({token: id for id, token in enumerate(["a", "Ġ", "Ġa", *map(str, range(len(small.WORDS) - 3))])})
POOLING = json.dumps([{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}])
DENSE = json.dumps([{"path": "2_Dense", "type": "sentence_transformers.models.Dense"}])
# Two tokens and the trainer's settings, as SentencePiece stores them.
SENTENCEPIECE = b"\n\x03\n\x01a\n\x03\n\x01b\x12\x02\x18\x01"


@pytest.fixture
def folder(tmp_path):
    return small.write(tmp_path, small.tensors())


def check(source, **options):
    return dtype_lint.check(source, "bf16", run=False, **options)


def outcomes(source, **options):
    return [(found.severity, found.outcome) for found in serious(check(source, **options))]


def with_nan():
    weights = small.tensors()
    return weights | {NORM: with_value(weights[NORM], 40, np.nan)}


def in_shards(folder):
    (folder / "model.safetensors").unlink()
    return save(folder, small.tensors(), shards=3)


def test_both_copies_of_a_model_that_was_saved_twice_are_checked(folder):
    report = check(save(folder, small.tensors(), shards=3))
    assert (report.verdict, only(report.findings).outcome, len(report.files)) == ("pass", "two-copies", 4)
    assert [found.module for found in serious(check(save(folder, with_nan(), shards=3)))] == [
        "second-copy/model.norm",
        "",
    ]
    (folder / INDEX).unlink()
    assert outcomes(folder) == [("error", "plain"), ("warning", "copies-differ")]


def test_a_stale_index_is_one_finding_and_the_model_beside_it_is_checked(folder):
    for shard in save(folder, small.tensors(), shards=3).glob("model-0000[12]*"):
        shard.unlink()
    assert only(check(folder).findings).folded == []
    assert outcomes(folder) == [("error", "stale-index")]
    assert outcomes(folder, engine="transformers") == [("warning", "stale-index")]
    save(folder, {name: weight for name, weight in small.tensors().items() if "layers.1" not in name})
    assert {found.rule for found in serious(check(folder))} == {"index-mismatch", "missing-layer"}


def test_shards_that_only_engines_can_load(folder):
    index = json.loads((in_shards(folder) / INDEX).read_text())
    (folder / INDEX).write_text(json.dumps({"weight_map": index["weight_map"]}))
    assert (outcomes(folder), outcomes(folder, engine="vllm")) == ([("warning", "no-metadata")], [])
    (folder / INDEX).unlink()
    assert (outcomes(folder), outcomes(folder, engine="vllm")) == ([("error", "no-index")], [("warning", "no-index")])


@pytest.mark.parametrize(("name", "expected"), [(NORM, [("warning", "beyond-one-file")]), ("mtp.norm.weight", [])])
def test_transformers_reads_no_further_than_model_safetensors(name, expected, folder):
    weights = {key: weight for key, weight in small.tensors().items() if key != name}
    save_file(save(folder, weights) / "extra.safetensors", {name: np.ones(64, np.float32)})
    weight_map = dict.fromkeys(weights, "model.safetensors") | {name: "extra.safetensors"}
    (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))
    assert outcomes(folder) == expected


def test_the_config_can_name_the_weights(folder):
    (folder / "model.safetensors").rename(folder / "tuned.safetensors")
    assert outcomes(folder) == [("warning", "other-name")]
    (folder / "config.json").write_text(json.dumps(small.CONFIG | {"transformers_weights": "tuned.safetensors"}))
    assert check(folder).verdict == "pass"
    save_file(save(folder, small.tensors()) / "tuned.safetensors", {NORM: np.ones(64, np.float32)})
    assert "missing-layer" in {found.rule for found in serious(check(folder))}
    (folder / "tuned.safetensors").unlink()
    assert outcomes(folder) == [("error", "absent")]


def test_vllm_loads_mistrals_own_file(folder):
    save_file(folder / "consolidated.safetensors", with_nan())
    assert (check(folder).verdict, check(folder, engine="vllm").verdict) == ("pass", "fail")


@pytest.mark.parametrize(("file", "tensor"), [("optimizer", "state.0.step"), ("adam", "state.0.exp_avg_sq")])
def test_a_trainers_state_is_left_out(file, tensor, folder):
    path = save_file(folder / f"{file}.safetensors", {tensor: np.float32(1e5)})
    report = dtype_lint.check(folder, "fp16", run=False)
    assert (report.verdict, report.files) == ("pass", ["model.safetensors"])
    assert path.name in " ".join(report.remarks)
    assert dtype_lint.check(path, "fp16").verdict == "fail"


@pytest.mark.parametrize(
    ("files", "severity", "named"),
    [
        ({"tokenizer.json": ""}, "error", "tokenizer.json"),
        ({"tokenizer.json": '{"model": {"vocab": {}}}'}, "error", "tokenizer.json"),
        ({"tokenizer.json": '{"model": {"type": "Unheard", "vocab": {"a": 0}}}'}, "error", "tokenizer.json"),
        ({"tokenizer.json": None, "tokenizer_config.json": '{"tokenizer_class": "A"}'}, "error", "tokenizer.json"),
        ({"special_tokens_map.json": "{"}, "error", "special_tokens_map.json"),
        ({"tokenizer.json": None, "vocab.txt": "\n"}, "error", "vocab.txt"),
        ({"tokenizer.json": None, "vocab.json": BPE}, "error", "merges.txt"),
        ({"tokenizer.json": None, "vocab.json": BPE, "merges.txt": "#version: 0.2\nĠ"}, "error", "merges.txt"),
        ({"tokenizer.json": None, "merges.txt": "Ġ a"}, "error", "vocab.json"),
        ({"tokenizer.json": None, "spiece.model": SENTENCEPIECE[:8]}, "error", "spiece.model"),
        ({"tokenizer.json": None, "spiece.model": SENTENCEPIECE[:10]}, "error", "spiece.model"),
        ({"tokenizer.json": None, "tokenizer.model": "version https://git-lfs"}, "error", "tokenizer.model"),
        ({"chat_template.jinja": ""}, "warning", "chat_template.jinja"),
        ({"generation_config.json": '{"eos_token_id": ['}, "warning", "generation_config.json"),
        ({"modules.json": "{}"}, "error", "modules.json"),
        ({"modules.json": POOLING.replace("1_", "../")}, "error", "modules.json"),
        ({"modules.json": POOLING, "1_Pooling/config.json": "{}"}, "error", "1_Pooling/config.json"),
        ({"modules.json": DENSE, "2_Dense/config.json": '{"bias": true}'}, "error", "2_Dense/model.safetensors"),
        ({"model.safetensors.aria2": "x"}, "error", "model.safetensors"),
        ({"chat_template.jinja.part": "x"}, "error", "chat_template.jinja"),
        ({"preprocessor_config.json": "{}"}, None, None),
        ({"eval/results.json.partial": "x", "train.txt.part": "x"}, None, None),
        ({"tokenizer.model": "version https://git-lfs", "tokenizer.json.part": "x"}, None, None),
        ({"tokenizer.json": None, "vocab.json": BPE, "merges.txt": "#version: 0.2\r\nĠ a\r\n"}, None, None),
        ({"tokenizer.json": None, "spiece.model": SENTENCEPIECE}, None, None),
        ({"tokenizer.json": None, "tokenizer_config.json": '{"tokenizer_class": "ByT5Tokenizer"}'}, None, None),
        ({"tokenizer_config.json": '{"processor_class": "Gemma3Processor", "model_max_length": Infinity}'}, None, None),
        ({"modules.json": POOLING, "1_Pooling/config.json": '{"pooling_mode": "mean"}'}, None, None),
        ({"dtype-lint-fix.json": "{"}, None, None),
        ({"dtype-lint-fix.json": '{"repairs": [7], "record_of_source": []}'}, None, None),
    ],
)
def test_a_file_beside_the_weights(files, severity, named, folder):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).unlink(missing_ok=True)
        if content is not None:
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    report = check(folder)
    found = [(found.rule, found.severity, named in found.message) for found in serious(report)]
    assert found == ([("unusable-file", severity, True)] if severity else [])
    assert (report.verdict == "pass") == (severity is None)


def test_an_unfinished_download_from_the_hub_does_not_pass(folder):
    staging = folder / ".cache/huggingface/download"
    staging.mkdir(parents=True)
    (staging / "config.json.metadata").touch()
    assert check(folder).verdict == "pass"
    (staging / "abc.123.incomplete").touch()
    assert "download did not finish" in check(folder).questions["files"].reason


def test_a_tokenizer_past_the_limit_is_not_called_absent(folder):
    os.truncate(folder / "tokenizer.json", MAX_JSON_BYTES + 1)
    report = dtype_lint.check(folder, "bf16")
    assert (report.verdict, report.findings) == ("unproven", [])
    assert all("the limit is 200,000,000" in report.questions[name].reason for name in ("files", "output"))


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"num_hidden_layers": 2.0}, "num_hidden_layers"),
        ({"rms_norm_eps": -1e-6}, "rms_norm_eps"),
        ({"rope_theta": float("nan")}, "rope_theta"),
        ({"rope_parameters": {"full_attention": {"rope_theta": 0}}}, "rope_parameters.full_attention.rope_theta"),
        ({"vision_config": {"hidden_size": 10**30}}, "vision_config.hidden_size"),
        ({"tie_word_embeddings": "false"}, "tie_word_embeddings"),
        ({"num_key_value_heads": 3}, "num_key_value_heads"),
        ({"num_experts": 4, "num_experts_per_tok": 5}, "num_experts_per_tok"),
        ({"layer_types": ["full_attention"] * 3}, "layer_types"),
    ],
)
def test_an_impossible_value_is_an_error_that_names_its_key(change, key, tmp_path):
    report = check(save(tmp_path, {"m.weight": noise(4, 4)}, small.CONFIG | {"architectures": None} | change))
    found = only([found for found in report.findings if found.rule == "impossible-setting"])
    assert (found.severity, found.message.split()[0]) == ("error", key)


@pytest.mark.parametrize(
    ("start", "field", "cause"),
    [
        (b'"__metadata__": {}, "__metadata__": {}, ', b"", "__metadata__ twice"),
        (b"", b'"dtype": "U8", ', "dtype twice"),
        (b"", b'"sh\\u0061pe": [1], ', "shape twice"),
        (b'"__metadata__": {"a": "b:c", "a": "d"}, ', b'"other": 1, "other": 2, ', None),
    ],
)
def test_a_repeated_key_is_refused_where_safetensors_refuses_it(start, field, cause, tmp_path):
    data = file_bytes(b'{%s"a:b": {%s"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}}' % (start, field), b"\1")
    (tmp_path / "model.safetensors").write_bytes(data)
    if cause is None:
        assert check(tmp_path).coverage.tensors.total == len(safetensors.deserialize(data))
        return
    with pytest.raises(safetensors.SafetensorError):
        safetensors.deserialize(data)
    with pytest.raises(dtype_lint.SourceError, match=cause):
        check(tmp_path)


@pytest.mark.parametrize(("shape", "expected"), [([2, 3], [("error", "odd-fp4")]), ([3, 2], [])])
def test_f4_values_come_in_pairs(shape, expected, tmp_path):
    header = {"a": {"dtype": "F4", "shape": shape, "data_offsets": [0, 3]}}
    (tmp_path / "model.safetensors").write_bytes(file_bytes(header, b"\x22" * 3))
    assert outcomes(tmp_path) == expected
