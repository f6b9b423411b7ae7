"""The scan's one reading of a synthetic matrix, against quantizing all of it at once."""

import pickle

import numpy as np
import pytest

import dtype_lint
from dtype_lint.checkpoint.header import Tensor
from dtype_lint.numerics.quantizers import fake_quantize
from dtype_lint.numerics.targets import parse_target
from dtype_lint.scan.batches import split_rows
from dtype_lint.scan.tally import ScanPlan
from dtype_lint.scan.task import ScanResult, ScanTask
from dtype_lint.storage.local import LocalReader
from dtype_lint.weights.layouts.plain import plain_weight
from tests.support.checkpoints import NUMPY_TYPES, noise, save
from tests.support.running import only

TARGETS = ["fp8", "fp8-e5m2", "nvfp4", "mxfp4"]


class InMemory:
    def __init__(self, values):
        self._bytes = values.reshape(-1).view(np.uint8)

    def read(self, file, begin, end):
        return self._bytes[begin:end].copy()


def scanned(values, tag, target, pieces=1):
    name = "mlp.experts.down_proj" if values.ndim == 3 else "proj.weight"
    weight = plain_weight(Tensor(name=name, dtype=tag, shape=values.shape, file="", begin=0, end=values.nbytes))
    plan = ScanPlan(quantize_to=(target,), max_error=0.3)
    results = [ScanTask(plan, (piece,)).run_on(InMemory(values)) for piece in split_rows(weight, pieces, ())]
    merged = ScanResult()
    for number in np.random.default_rng(0).permutation(len(results)):
        merged.merge(pickle.loads(pickle.dumps(results[number])))
    return merged.scans[name].losses[target]


def quantized_whole(values, target):
    amax = np.abs(values.astype(np.float64)).max(axis=(-2, -1)).repeat(values.shape[-2])
    rows = values.astype(np.float32).reshape(-1, values.shape[-1])
    return rows.astype(np.float64), fake_quantize(rows, target, amax).astype(np.float64)


def errors_of(before, after):
    live = before.any(axis=1)
    by_row = np.linalg.norm((after - before)[live], axis=1) / np.linalg.norm(before[live], axis=1)
    return np.median(by_row), np.linalg.norm(after - before) / np.linalg.norm(before)


def lost_in(before, after, width):
    starts = np.arange(0, before.shape[1], width)
    peaks, left = (np.maximum.reduceat(np.abs(each), starts, axis=1) for each in (before, after))
    lost = np.where(left == 0, peaks, 0)
    row, block = np.unravel_index(lost.argmax(), lost.shape)
    return np.count_nonzero(peaks), np.count_nonzero(lost), lost.max(), row, block * width


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize("tag", ["BF16", "F16", "F32", "F64"])
@pytest.mark.parametrize("shape", [(23, 70), (5, 333), (4, 7, 40)])
@pytest.mark.parametrize("pieces", [1, 3])
@pytest.mark.usefixtures("small_tiles")
def test_a_small_matrix_gets_exact_results(name, tag, shape, pieces):
    target, rng = parse_target(name), np.random.default_rng(0)
    sizes = 10 ** rng.uniform(-7 if tag == "F16" else -12, 1, (*shape[:-1], shape[-1] // 16 + 1))
    values = rng.standard_normal(shape) * sizes.repeat(16, axis=-1)[..., : shape[-1]]
    values[..., 1, :], values[..., 2, :], values[..., -1, -1] = 0, 6e-8 if tag == "F16" else 1e-39, -3e4
    values = values.astype(NUMPY_TYPES[tag])
    loss, (before, after) = scanned(values, tag, target, pieces), quantized_whole(values, target)
    assert (loss.median_error, loss.error) == pytest.approx(errors_of(before, after), rel=1e-5)
    rows, blocks = loss.lost_rows, loss.lost_blocks
    expected = lost_in(before, after, shape[-1])[:4]
    assert (loss.live_rows, rows.count, rows.value, rows.row) == pytest.approx(expected, rel=1e-5, abs=0)
    if target.block:
        expected = lost_in(before, after, target.block)
        assert (loss.live_blocks, blocks.count, blocks.value, blocks.row, blocks.col) == expected


def large(kind, name):
    """Rows of many sizes, and in the last one an outlier that is large enough to matter."""
    rng = np.random.default_rng(1)
    values = noise(3001, 256, dtype=np.float32) * rng.lognormal(0, 0.5, (3001, 1))
    if kind == "heavy tails":
        values *= rng.lognormal(0, 0.7, values.shape)
    elif kind == "interleaved":
        values[::2] *= 0.3
    elif kind == "many dead":
        values[:1200] *= 1e-20
    elif kind == "mostly zero":
        values[np.arange(3001) % 250 != 7] = 0
    values[-1, -1] = {"fp8": 5e3, "fp8-e5m2": 8e7, "nvfp4": 5e3}[name]
    return values.astype(NUMPY_TYPES["BF16"])


@pytest.mark.parametrize("name", TARGETS[:3])
@pytest.mark.parametrize("kind", ["plain", "heavy tails", "interleaved", "many dead", "mostly zero"])
def test_a_sampled_matrix_gets_close_errors_and_exact_counts_however_it_is_split(name, kind, monkeypatch):
    monkeypatch.setattr("dtype_lint.scan.row_sample._SPREAD_VALUES", 256 * 200)
    target, values = parse_target(name), large(kind, name)
    loss, (before, after) = scanned(values, "BF16", target), quantized_whole(values, target)
    assert (loss.median_error, loss.error) == pytest.approx(errors_of(before, after), rel=0.05)
    assert loss.lost_rows.count == lost_in(before, after, 256)[1]
    assert loss.lost_blocks.count == (lost_in(before, after, 16)[1] if target.block else 0)
    split = scanned(values, "BF16", target, pieces=7)
    assert (split.median_error, split.error) == pytest.approx((loss.median_error, loss.error))
    assert (split.peak, split.lost_rows, split.lost_blocks) == (loss.peak, loss.lost_rows, loss.lost_blocks)


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize("live", [slice(7, None, 250), slice(-3, None)])
def test_the_error_of_a_matrix_that_is_nearly_all_zero_rows_is_measured_on_the_others(name, live, monkeypatch):
    monkeypatch.setattr("dtype_lint.scan.row_sample._SPREAD_VALUES", 256 * 200)
    target, values = parse_target(name), np.zeros((3001, 256), NUMPY_TYPES["BF16"])
    values[live] = noise(3001, 256)[live]
    error = scanned(values, "BF16", target).error
    assert error == pytest.approx(errors_of(*quantized_whole(values, target))[1], rel=0.15)
    assert scanned(values, "BF16", target, pieces=7).error == pytest.approx(error)


@pytest.mark.parametrize("name", TARGETS)
def test_a_matrix_with_a_dead_row_is_read_once(name, tmp_path, monkeypatch):
    values, sizes, read = noise(64, 128), [], LocalReader._fill
    values[5] = 1e-39

    def counted(reader, data, file, begin):
        sizes.append(data.size)
        return read(reader, data, file, begin)

    monkeypatch.setattr(LocalReader, "_fill", counted)
    found = dtype_lint.check(save(tmp_path, {"proj.weight": values}), name).findings
    assert only([each for each in found if each.rule == "quantization-underflow"]).channel == 5
    assert values.nbytes <= sum(sizes) < 2 * values.nbytes
