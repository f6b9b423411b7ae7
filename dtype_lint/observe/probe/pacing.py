"""Telling the progress bar how many passes over the weights a probe will take."""

import math
from collections.abc import Callable, Iterable, Iterator

from dtype_lint.observe.probe.inputs.batches import Batch
from dtype_lint.scan.batches import weight_bytes
from dtype_lint.util.progress import expect_more
from dtype_lint.weights.resolve import Model


def expect_passes(model: Model, count: int) -> None:
    expect_more(lambda: count * sum(map(weight_bytes, model.weights)))


def paced(
    waves: Iterable[list[Batch]], model: Model, inputs: int, is_counted: Callable[[str], bool] = lambda _: True
) -> Iterator[list[Batch]]:
    """Waves are made one at a time, so their number is estimated from how many of the `inputs` each has held."""
    expected, taken = 1, 0
    for number, wave in enumerate(waves, 1):
        taken += len({label for batch in wave for label in batch.labels if is_counted(label)})
        estimate = max(math.ceil(number * inputs / max(taken, 1)), number)
        expect_passes(model, estimate - expected)
        expected = estimate
        yield wave
