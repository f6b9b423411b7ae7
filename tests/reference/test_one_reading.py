"""The check's own run does most of a comparison. That must spare readings, and change no result. All is synthetic."""

import json
import shutil

import numpy as np
import pytest

import dtype_lint
from dtype_lint.flow.forward import Forward
from dtype_lint.flow.rows import CannotRun
from dtype_lint.reference import shared_pass
from dtype_lint.storage.local import LocalReader
from tests.support import small_language_model as small
from tests.support.checkpoints import QUANTIZED, noise
from tests.support.hub_server import REPO

DOWN = "model.layers.1.mlp.down_proj.weight"


@pytest.fixture(autouse=True)
def _many_pieces(monkeypatch):
    """As in a real model, several tasks share each matrix, and each has several blocks."""
    for module in ("weights.weight", "reference.weights.blocks"):
        monkeypatch.setattr(f"dtype_lint.{module}.TILE_VALUES", 3072)
    monkeypatch.setattr("dtype_lint.scan.batches._PIECE_BYTES", 14_000)
    monkeypatch.setattr("dtype_lint.scan.batches._LOCAL_STAGE_BYTES", 4000)


@pytest.fixture
def pair(tmp_path):
    return small.export_with_static_scales(tmp_path, small.TEMPLATE)


def flattened(value, path=""):
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {name: leaf for key, each in items for name, leaf in flattened(each, f"{path}/{key}").items()}


def assert_same_as_apart(monkeypatch, source, **options):
    def reports():
        return flattened(json.loads(dtype_lint.render(dtype_lint.check_all(source, "fp16", **options), "json")))

    shared = reports()
    monkeypatch.setattr(shared_pass, "_MOST_VALUES", 0)
    assert shared == {
        path: pytest.approx(value, rel=1e-3, abs=1e-9) if isinstance(value, float) else value
        for path, value in reports().items()
    }


@pytest.mark.parametrize("options", [{}, {"gpu": ["h100", "a100"]}, {"prompt": ["little bell"]}])
def test_each_matrix_of_the_layers_is_read_once(pair, monkeypatch, options):
    def counting(reader, data, file, begin):
        reads.append((reader._files[file].path, begin, begin + data.size))
        return fill(reader, data, file, begin)

    reads, fill = [], LocalReader._fill
    monkeypatch.setattr(LocalReader, "_fill", counting)
    run = dtype_lint.check_all(pair[0], "fp16", reference=pair[1], **options)
    assert all(report.reference.outputs.kl_divergence > 0 for report in run.reports)
    for path in (folder / "model.safetensors" for folder in pair):
        content = path.read_bytes()
        start, counts = 8 + int.from_bytes(content[:8], "little"), np.zeros(len(content), int)
        for file, begin, end in reads:
            counts[begin:end] += file == path
        matrices = {name: each for name, each in json.loads(content[8:start]).items() if name.endswith("_proj.weight")}
        times = {name: set(counts[start:][slice(*each["data_offsets"])].tolist()) for name, each in matrices.items()}
        assert (len(times), [name for name in times if times[name] != {1}]) == (14, [])


@pytest.mark.parametrize("remote", [0, 1])
def test_a_remote_side_needs_no_temporary_copy_to_be_downloaded_about_once(remote, hub, monkeypatch):
    folders = [QUANTIZED / "ct-w4a16", QUANTIZED / "llama-bf16"]
    local = dtype_lint.check(folders[0], reference=folders[1]).reference
    monkeypatch.setattr("dtype_lint.collect.downloads.Downloads._keep", lambda *_: None)
    hub.folder, folders[remote] = folders[remote], REPO
    found = dtype_lint.check(folders[0], reference=folders[1]).reference
    assert (found.weights, found.outputs) == (local.weights, local.outputs)
    # The comparison reads the embedding and the head again, and each run its rows and its head.
    table = 256 * 128 * 2
    assert hub.sent <= hub.size() + (1.5 if remote else 3.5) * table


@pytest.mark.parametrize("options", [{}, {"gpu": ["h100", "a100"], "prompt": ["little bell"]}, {"deep": True}])
def test_the_report_is_that_of_separate_readings(pair, monkeypatch, options):
    assert_same_as_apart(monkeypatch, pair[0], reference=pair[1], **options)


@pytest.mark.parametrize("export", ["ct-nvfp4-moe", "ct-w8a8", "bnb-nf4", "gptq"])
def test_so_it_is_for_other_layouts(export, monkeypatch):
    reference = QUANTIZED / ("qwen3moe-bf16" if "moe" in export else "llama-bf16")
    assert_same_as_apart(monkeypatch, QUANTIZED / export, reference=reference)


@pytest.mark.parametrize(
    "change",
    [
        lambda values: values * np.linspace(0.5, 2, values.shape[1], dtype=np.float32),
        lambda values: np.vstack([values[:-8], 3 * values[-8:]]),
        lambda values: np.vstack([values[:-1], np.full_like(values[:1], np.nan)]),
        lambda values: noise(*values.shape, seed=99, dtype=np.float32),
        lambda values: values[:, :-1].copy(),
    ],
    ids=["column factors", "last rows", "nan", "unrelated", "another shape"],
)
@pytest.mark.parametrize("damaged", [0, 1])
def test_so_it_is_with_a_damaged_matrix_on_either_side(tmp_path, monkeypatch, change, damaged):
    sides = [small.tensors(), small.tensors()]
    sides[damaged][DOWN] = change(sides[damaged][DOWN])
    out, source = (small.write(tmp_path / name, side) for name, side in zip(("out", "source"), sides, strict=True))
    assert_same_as_apart(monkeypatch, out, reference=source)


def test_so_it_is_where_only_the_models_own_inputs_fit_together(pair, monkeypatch):
    def counting(forward):
        carried.append(len(forward._copies))
        return iterate(forward)

    carried, iterate = [], Forward.__iter__
    monkeypatch.setattr(Forward, "__iter__", counting)
    monkeypatch.setattr(shared_pass, "_MOST_VALUES", 160 * 96)
    monkeypatch.delattr(shared_pass, "LeadingStream")
    assert_same_as_apart(monkeypatch, pair[0], reference=pair[1])
    assert carried[0] == 2


def test_the_comparisons_tokens_do_not_reach_the_check(pair):
    alone, compared = (dtype_lint.check(pair[0], "fp16", **options) for options in ({}, {"reference": pair[1]}))
    assert (compared.coverage, compared.findings) == (alone.coverage, alone.findings)


def test_a_reference_that_fails_in_the_middle_does_not_stop_the_run(pair, monkeypatch):
    def refuse(forward, node, given):
        if forward.instance.model.component.location.endswith("source") and node.weights[0].name == DOWN:
            raise CannotRun("injected")
        return linear(forward, node, given)

    alone, linear = dtype_lint.check(pair[0], "fp16"), Forward.linear
    monkeypatch.setattr(Forward, "linear", refuse)
    report = dtype_lint.check(pair[0], "fp16", reference=pair[1])
    assert report.reference.outputs.not_compared == "the reference cannot be run: injected"
    assert report.coverage.sites == alone.coverage.sites


def test_a_model_that_rounds_its_inputs_equals_its_copy_exactly(pair, tmp_path):
    copy = shutil.copytree(pair[0], tmp_path / "copy")
    assert dtype_lint.check(pair[0], gpu="h100", reference=copy).reference.outputs.kl_divergence == 0
