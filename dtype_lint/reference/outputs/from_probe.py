"""Comparing the outputs that the probe got from two checkpoints. Importing this file loads torch."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from dtype_lint.flow.serving import Side
from dtype_lint.observe.outputs.distance import (
    CannotStart,
    FailsToRun,
    NotComparable,
    OutputDistance,
    Trace,
    combined,
)
from dtype_lint.observe.probe.failures import CannotProbe
from dtype_lint.observe.probe.inputs.batches import ChooseTexts
from dtype_lint.observe.probe.outputs import CannotBuildFirst, Output, outputs_of_both
from dtype_lint.observe.probe.request import ProbeRequest
from dtype_lint.results.outputs import OutputSummary
from dtype_lint.util.progress import Progress


class _Modality(Struct):
    """What was compared of text, of images or of audio."""

    distance: OutputDistance = field(default_factory=OutputDistance)
    inputs: list[str] = field(default_factory=list)
    rows: int = 0


def compare_by_probe(
    sides: Sequence[Side],
    request: ProbeRequest,
    choose_texts: ChooseTexts,
    parting: float,
    progress: Progress,
    *,
    pools: bool,
) -> OutputSummary:
    modalities: dict[str, _Modality] = defaultdict(_Modality)
    compared: set[str] = set()
    reference_failures: list[str] = []

    def take(our_outputs: list[Output], their_outputs: list[Output]) -> None:
        for ours, theirs in zip(our_outputs, their_outputs, strict=True):
            # A plain image can make a healthy model divide zero by zero.
            if theirs.failure or theirs.values is None or not np.isfinite(theirs.values).all():
                reference_failures.append(theirs.failure or "it holds NaN or Inf")
                continue
            if ours.failure:
                raise FailsToRun(f"only the reference runs on {ours.label}: {ours.failure}")
            modality = modalities[ours.modality]
            modality.distance.add(_trace(ours), _trace(theirs))
            modality.inputs.append(f"the last {ours.rows:,} tokens of {ours.label}" if ours.is_end else ours.label)
            modality.rows += ours.rows
            compared.add(ours.label)

    try:
        outputs_of_both(sides, request, choose_texts, progress, take, pools=pools)
    except CannotBuildFirst as problem:
        raise CannotStart(f"the probe cannot run this checkpoint: {problem}") from None
    except CannotProbe as problem:
        raise NotComparable(f"the probe cannot run both models: {problem}") from None
    if not modalities:
        raise NotComparable(f"the reference gives no usable output: {reference_failures[0]}")
    summaries = [
        replace(modality.distance.summary(modality.inputs, parting), tokens=modality.rows)
        for modality in modalities.values()
    ]
    left_out = [label for label in request.prompts if label not in compared] if "text" in modalities else []
    return replace(combined(summaries), left_out=left_out)


def _trace(output: Output) -> Trace:
    assert output.values is not None
    return Trace(output.values, output.kind, output.layers, output.next_ids)
