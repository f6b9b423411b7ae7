"""Scan tasks and their results are values: they pickle, and merge in any order."""

import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dtype_lint
from dtype_lint.checkpoint.source import open_checkpoint
from dtype_lint.numerics.targets import TARGETS
from dtype_lint.scan import batches, scanner
from dtype_lint.scan.task import ScanResult
from dtype_lint.weights.place import place_of
from dtype_lint.weights.reader import TensorReader
from dtype_lint.weights.resolve import resolve
from tests.support.checkpoints import QUANTIZED, edited

CHECKPOINTS = sorted(path for path in QUANTIZED.iterdir() if path.is_dir())


def copied(value):
    return pickle.loads(pickle.dumps(value))


def plant_faults(tensors):
    for name, tensor in tensors.items():
        if "layers.1" in name and tensor.dtype.kind not in "iu" and tensor.size > 200:
            tensor.flat[[3, -1]] = np.nan if "down_proj" in name else 0
            tensor[len(tensor) // 2] = 0 if "scale" in name else 1e-12


@pytest.mark.parametrize("source", CHECKPOINTS, ids=lambda path: path.name)
def test_pickled_pieces_in_any_order_give_the_same_report(source, tmp_path, monkeypatch):
    folder, targets = edited(source, tmp_path, plant_faults), "fp16,nvfp4,mxfp4"
    whole = dtype_lint.check_all([folder], targets)

    def in_thirds(weights, wanted, store):
        pieces = [(piece,) for weight in weights for piece in batches.split_rows(weight, 3, wanted.get(weight, ()))]
        return random.Random(0).sample(pieces, len(pieces))

    monkeypatch.setattr(scanner, "scan_batches", in_thirds)
    monkeypatch.setattr(scanner.Scanner, "_run_task", lambda self, task: copied(copied(task).run(copied(self.store))))
    for ours, theirs in zip(dtype_lint.check_all([folder], targets).reports, whole.reports, strict=True):
        assert (ours.verdict, ours.coverage) == (theirs.verdict, theirs.coverage)
        assert [(found.message, found.how, found.count) for found in ours.findings] == [
            (found.message, found.how, found.count) for found in theirs.findings
        ]
        assert [layer.peak for layer in ours.layers] == pytest.approx([layer.peak for layer in theirs.layers], rel=1e-4)


@pytest.mark.parametrize("folder", CHECKPOINTS, ids=lambda path: path.name)
def test_any_rows_of_any_layout_decode_alone(folder, small_tiles):
    with ThreadPoolExecutor(1) as executor:
        checkpoint = open_checkpoint(str(folder), None, executor)
    weights = resolve(checkpoint.components[0], checkpoint.store).weights
    with checkpoint.store.reader() as reader:
        for weight in [weight for weight in weights if "down_proj" in weight.name and weight.matrix[0] > 20][:1]:
            rows = weight.dense(TensorReader(reader))
            np.testing.assert_array_equal(copied(weight).dense(TensorReader(reader), 7, len(rows) - 3), rows[7:-3])


def test_targets_are_the_same_after_pickling():
    assert [(copied(target), copied(target).is_narrow) for target in TARGETS.values()] == [
        (target, name == "fp16") for name, target in TARGETS.items()
    ]
    assert copied(ScanResult()) == ScanResult()


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("model.layers.3.mlp.experts.7.up_proj", ("model.layers", 3, "mlp.experts.*.up_proj", 7, True)),
        ("model.layers.3.mlp.shared_experts.up_proj", ("model.layers", 3, "mlp.shared_experts.up_proj", None, False)),
        ("encoder.block.2.layer.1.wo", ("encoder.block", 2, "layer.1.wo", None, False)),
        ("experts.0.w1", ("", None, "experts.*.w1", 0, True)),
        ("0.auto_model.007", ("", 0, "auto_model.007", None, False)),
    ],
)
def test_a_name_is_parsed_and_written_back(name, parts):
    assert (place_of(name), place_of(name).name) == (parts, name)
