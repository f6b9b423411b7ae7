"""Each kind of edit, against ml_dtypes and the safetensors library. The checkpoints are synthetic."""

import json
import tracemalloc

import numpy as np
import pytest
from safetensors import safe_open

from dtype_lint.errors import EditError
from dtype_lint.repair.write import shards, values
from dtype_lint.repair.write.draft import Draft
from dtype_lint.results.repairs import AddTensor, Invert, Multiply, MultiplyField, Rename, SetJson, SetValues, Stripes
from dtype_lint.util.progress import no_progress
from tests.support.checkpoints import BF16, E4M3, NUMPY_TYPES, QUANTIZED, noise, save, save_file
from tests.support.drafts import INDEX, files_in, header_of, opened, tensors_in, write

NARROW = ["BF16", "F16", "F8_E4M3", "F8_E4M3FNUZ", "F8_E5M2", "F8_E5M2FNUZ"]


@pytest.fixture
def edit(tmp_path):
    def edited(tensors, *edits):
        write(save(tmp_path / "source", tensors), tmp_path / "out", *edits)
        return tensors_in(tmp_path / "out")

    return edited


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(shards, "CHUNK_BYTES", 1000)
    monkeypatch.setattr(values, "BLOCK_VALUES", 77)


def assert_same(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


def every_value(dtype):
    return np.arange(1 << 8 * dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)


@pytest.mark.parametrize("tag", NARROW)
@pytest.mark.parametrize("factor", [1 / 16, 0.75, -1.5, 0.8125])
@pytest.mark.parametrize("repeats", [1, 2], ids=["computed", "from a table"])
def test_every_value_rounds_as_in_ml_dtypes(edit, tag, factor, repeats):
    dtype = NUMPY_TYPES[tag]
    with np.errstate(all="ignore"):
        stored = every_value(dtype)[1:]
        stored = np.tile(stored[np.isfinite((stored.astype(float) * factor).astype(dtype).astype(float))], repeats)
    assert_same(edit({"w": stored}, Multiply("w", factor))["w"], (stored.astype(float) * factor).astype(dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_wide_floats(edit, dtype):
    stored = noise(5, 7, dtype=dtype)
    assert_same(edit({"w": stored}, Multiply("w", 0.3))["w"], (stored.astype(float) * 0.3).astype(dtype))


@pytest.mark.parametrize("factor", [1 / 16, 1.4, 1.5, 0.7])
def test_e8m0_scales_stored_as_bytes(edit, factor):
    stored = np.arange(8, 250, dtype=np.uint8)
    e8m0 = NUMPY_TYPES["F8_E8M0"]
    expected = (stored.view(e8m0).astype(float) * factor).astype(e8m0)
    result = edit(
        {"a": stored, "b": stored.view(e8m0)}, Multiply("a", factor, read_as="F8_E8M0"), Multiply("b", factor)
    )
    assert_same(result["a"], expected.view(np.uint8))
    assert_same(result["b"], expected)


def test_the_smallest_e8m0_scale_stays_the_smallest(edit):
    result = edit({"s": np.array([0, 2, 9, 255], np.uint8)}, Multiply("s", 1 / 16, read_as="F8_E8M0"))
    assert result["s"].tolist() == [0, 0, 5, 255]


def test_a_value_just_past_a_tie_is_not_rounded_twice(edit):
    # Through float32, the product would become the tie 1 + 2**-8, and then 1.
    result = edit({"w": np.ones(1, BF16)}, Multiply("w", 1 + 2**-8 + 2**-40))
    assert float(result["w"][0]) == 1 + 2**-7


def test_edits_apply_in_order_and_round_once(edit):
    stored = np.array([1, 3, 60000, np.nan], np.float16)
    edits = Multiply("w", 2.0**30), SetValues("w", [3], [2.0**32]), Multiply("w", 2.0**-30), Invert("w")
    assert_same(edit({"w": stored}, *edits)["w"], (1 / np.array([1, 3, 60000, 4])).astype(np.float16))


@pytest.mark.parametrize("tag", NARROW)
def test_inf_and_nan_keep_their_bits(edit, tag):
    stored = every_value(NUMPY_TYPES[tag])
    with np.errstate(invalid="ignore"):
        special = ~np.isfinite(stored.astype(float))
    assert_same(edit({"w": stored}, Multiply("w", 0.5))["w"][special], stored[special])


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
@pytest.mark.parametrize("dtype", [E4M3, BF16, np.float32])
def test_stripes(edit, small_chunks, axis, dtype):
    stored = noise(7, 50, 12, scale=4, dtype=dtype)
    expected = np.moveaxis(stored.astype(float), axis, 0)
    phase = np.arange(len(expected))
    expected[(phase % 5 >= 1) & (phase % 5 < 3)] /= 4
    expected[phase % 2 == 0] *= 1.5
    edits = Multiply("w", 0.25, stripes=Stripes(axis, 5, 1, 3)), Multiply("w", 1.5, stripes=Stripes(axis, 2, 0, 1))
    assert_same(edit({"w": stored}, *edits)["w"], np.moveaxis(expected, 0, axis).astype(dtype))


def test_values_are_set_across_chunks(edit, small_chunks):
    stored = np.full((30, 100), np.nan, E4M3).view(np.uint8)
    positions, new = [2999, 0, 76, 77, 1000], [1.0, 2.0, 448.0, 0.3, 5.0]
    expected = stored.copy()
    expected.flat[positions] = np.array(new).astype(E4M3).view(np.uint8)
    assert_same(edit({"s": stored}, SetValues("s", positions, new, read_as="F8_E4M3"))["s"], expected)


@pytest.mark.parametrize(
    ("stored", "change", "message"),
    [
        (np.array([[1, 2], [3, 40000]], np.float16), Multiply("w", 2), r"w\[1, 1\].* 40000 to 80000.* F16"),
        (np.array([1] * 300 + [256], E4M3), Multiply("w", 2), r"w\[300\].* 256 to 512.* F8_E4M3"),
        (np.array(0, np.float32), Invert("w"), "0 to Inf"),
        (np.array([np.nan], E4M3), SetValues("w", [0], [1000]), "NaN to 1000"),
        (np.array([254], np.uint8), Multiply("w", 2, read_as="F8_E8M0"), "not a finite value in F8_E8M0"),
        (np.ones(2, np.uint8), Multiply("w", 2), "stored as U8 cannot be edited"),
        (np.ones(2, BF16), Multiply("w", 2, read_as="F8_E4M3"), "cannot be read as F8_E4M3"),
        (np.ones(2, BF16), Multiply("w", 2, stripes=Stripes(1, 2, 0, 1)), "does not fit its shape"),
        (np.ones(2, BF16), SetValues("w", [2], [1]), "outside its shape"),
        (np.ones(2, BF16), Invert("absent"), "no such tensor"),
        (np.ones(2, BF16), Rename("w", "other"), "two tensors with this name"),
        (np.ones(2, BF16), AddTensor("other", "F32", [], [1], "w"), "two tensors with this name"),
        (np.ones(2, BF16), AddTensor("new", "F16", [], [1e6], "w"), "F16 cannot hold"),
        (np.ones(2, BF16), AddTensor("new", "U8", [], [256], "w"), "U8 cannot hold"),
        (np.ones(2, BF16), AddTensor("new", "F32", [2], [1], "w"), "do not fill"),
        (np.ones(2, np.uint8), MultiplyField("w", "offset", 2), "JSON object"),
        (np.frombuffer(b"{}", np.uint8), MultiplyField("w", "offset", 2), "no number under"),
        (np.ones(2, BF16), SetJson("config.json", ["a"], 1), "does not exist"),
    ],
)
def test_an_edit_that_cannot_be_made_leaves_nothing(edit, tmp_path, stored, change, message):
    with pytest.raises(EditError, match=message):
        edit({"w": stored, "other": np.ones(1, BF16)}, change)
    assert [path.name for path in tmp_path.iterdir()] == ["source"]


def test_order_metadata_and_other_bytes_stay(tmp_path):
    tensors = {"z": noise(4), "empty": noise(0, 3), "m": np.arange(3, dtype=np.uint8), "a": noise(3, dtype=E4M3)}
    metadata = {"format": "pt", "note": "é\n"}
    save_file(tmp_path / "source/model.safetensors", tensors, metadata)
    write(tmp_path / "source", tmp_path / "out", Multiply("z", 2), Multiply("empty", 2))
    with safe_open(tmp_path / "out/model.safetensors", "numpy") as file:
        assert (file.metadata(), [name for name in file.offset_keys() if name != "empty"]) == (metadata, list("zma"))
    for name in ("m", "a", "empty"):
        assert_same(tensors_in(tmp_path / "out")[name], tensors[name])


def test_tensors_stay_aligned_when_sizes_change(edit, tmp_path, small_chunks):
    tensors = {"count": np.arange(2), "odd": noise(3), "gain": noise(1001), "bytes": np.ones(3, np.uint8)}
    added = AddTensor("shape", "I64", [2], [3, 4], "bytes"), AddTensor("scale", "F32", [], [0.1], "odd")
    result = edit(tensors, Multiply("gain", 1 / 16, offset=1), *added)
    gain = ((tensors["gain"].astype(float) + 1) / 16 - 1).astype(np.float32)
    expected = tensors | {"gain": gain, "shape": np.array([3, 4]), "scale": np.array(0.1, np.float32)}
    assert set(result) == set(expected)
    header, start = header_of(tmp_path / "out/model.safetensors")
    for name, tensor in expected.items():
        assert_same(result[name], tensor)
        assert (start + header[name]["data_offsets"][0]) % tensor.itemsize == 0
    assert [name for name in header if name in tensors] == list(tensors)


def test_a_field_of_a_bitsandbytes_state(tmp_path):
    source = QUANTIZED / "bnb-nf4-double"
    before = tensors_in(source)
    name = next(name for name in before if "quant_state" in name)
    write(source, tmp_path / "out", MultiplyField(name, "nested_offset", 1 / 1024))
    after = tensors_in(tmp_path / "out")
    state = json.loads(before.pop(name).tobytes())
    assert json.loads(after.pop(name).tobytes()) == state | {"nested_offset": state["nested_offset"] / 1024}
    assert {name: data.tobytes() for name, data in after.items()} == {n: data.tobytes() for n, data in before.items()}


@pytest.fixture
def sharded(tmp_path):
    source = save(tmp_path / "source", {name: noise(8, seed=ord(name)) for name in "abcdef"}, {}, shards=3)
    index = json.loads((source / INDEX).read_text()) | {"metadata": {"total_size": 96, "other": 1}}
    (source / INDEX).write_text(json.dumps(index, indent=2))
    return source


def assert_index_is_right(folder):
    index = json.loads((folder / INDEX).read_text())
    held = {name: file.name for file in folder.glob("*.safetensors") for name in header_of(file)[0]}
    assert index["weight_map"] == held
    assert index["metadata"] == {"total_size": sum(each.nbytes for each in tensors_in(folder).values()), "other": 1}


def test_the_index_follows_the_tensors(sharded, tmp_path):
    edits = Rename("a", "c"), Rename("c", "a"), Multiply("a", 2, offset=1), AddTensor("g", "F32", [1], [2], "c")
    write(sharded, tmp_path / "out", *edits)
    assert_index_is_right(tmp_path / "out")
    before, after = tensors_in(sharded), tensors_in(tmp_path / "out")
    assert_same(after["a"], before["c"])
    assert_same(after["c"], (before["a"].astype(float) * 2 + 1).astype(np.float32))
    untouched = "model-00003-of-00003.safetensors"
    assert files_in(tmp_path / "out")[untouched] == files_in(sharded)[untouched]


def test_an_edit_of_the_index_can_bring_a_shard_back(sharded, tmp_path):
    index = json.loads((sharded / INDEX).read_text())
    whole = dict(index["weight_map"])
    del index["weight_map"]["e"], index["weight_map"]["f"]
    (sharded / INDEX).write_text(json.dumps(index | {"metadata": {"total_size": 5, "other": 1}}))
    write(sharded, tmp_path / "out", Rename("a", "z"), SetJson(INDEX, ["weight_map"], whole))
    assert_index_is_right(tmp_path / "out")
    assert set(tensors_in(tmp_path / "out")) == set("zbcdef")


def test_both_copies_of_a_tensor_are_edited(sharded, tmp_path):
    last = "model-00003-of-00003.safetensors"
    save_file(sharded / last, {name: np.ones(8, np.float32) for name in "efa"})
    write(sharded, tmp_path / "out", Multiply("a", 2))
    with safe_open(tmp_path / "out" / last, "numpy") as file:
        assert file.get_tensor("a").tolist() == [2] * 8


def test_the_component_prefix_is_not_written(tmp_path):
    for part in ("vae", "unet"):
        save(tmp_path / "source" / part, {"w": np.ones(2, BF16), "x": np.ones(2, BF16)}, {}, shards=2)
    edits = Multiply("vae/w", 2), Rename("vae/w", "vae/v"), AddTensor("vae/s", "F32", [], [3], "vae/x")
    write(tmp_path / "source", tmp_path / "out", *edits)
    vae = tmp_path / "out/vae"
    assert {name: data.tolist() for name, data in tensors_in(vae).items()} == {"v": [2, 2], "x": [1, 1], "s": 3}
    first, second = (f"model-0000{number}-of-00002.safetensors" for number in (1, 2))
    assert json.loads((vae / INDEX).read_text())["weight_map"] == {"v": first, "x": second, "s": second}
    assert files_in(tmp_path / "out/unet") == files_in(tmp_path / "source/unet")


def test_a_config_keeps_everything_else(tmp_path):
    source = save(tmp_path / "source", {"w": noise(2)})
    text = '{\n    "z": Infinity,\n    "eps": 1e-06,\n    "name": "é",\n    "sub": null\n}\n'
    (source / "config.json").write_text(text, encoding="utf-8")
    edits = SetJson("config.json", ["eps"], 4e-9), SetJson("config.json", ["sub", "a", "b"], 1)
    write(source, tmp_path / "out", *edits)
    nested = '{\n        "a": {\n            "b": 1\n        }\n    }'
    assert (tmp_path / "out/config.json").read_text("utf-8") == text.replace("1e-06", "4e-09").replace("null", nested)
    with pytest.raises(EditError, match="eps is not a JSON object"):
        write(source, tmp_path / "other", SetJson("config.json", ["eps", "a"], 1))


def test_a_later_write_replaces_only_what_changes(sharded, tmp_path):
    with Draft(tmp_path / "out", str(sharded)) as draft:
        draft.write(opened(sharded), [Multiply("a", 2)], no_progress)
        inodes = {path.name: path.stat().st_ino for path in draft.path.iterdir()}
        draft.write(opened(draft.path), [Multiply("a", 4), Rename("b", "y")], no_progress)
        replaced = {path.name for path in draft.path.iterdir() if path.stat().st_ino != inodes[path.name]}
        assert replaced - {INDEX} == {"model-00001-of-00003.safetensors"}
        draft.keep()
    assert_same(tensors_in(tmp_path / "out")["a"], (tensors_in(sharded)["a"].astype(float) * 8).astype(BF16))
    assert_index_is_right(tmp_path / "out")


@pytest.mark.parametrize("change", [Multiply("w", 0.5), SetValues("w", [5], [2]), Rename("w", "v")])
def test_memory_does_not_grow_with_the_tensor(tmp_path, change):
    source = save(tmp_path / "source", {"w": np.ones(16 << 20, np.float32)})
    tracemalloc.start()
    try:
        write(source, tmp_path / "out", change)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 24 << 20
