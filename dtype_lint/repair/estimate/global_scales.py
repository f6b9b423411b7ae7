"""Giving fused NVFP4 projections one global scale, and changing their block scales to make up for it."""

import math
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

import numpy as np

from dtype_lint.numerics.dtypes import DTYPES
from dtype_lint.numerics.formats import FP32
from dtype_lint.reference.compare import comparisons_behind
from dtype_lint.repair.estimate.sources import MOST_ADDED_ERROR, Estimated, Sources, percent, read_as
from dtype_lint.results.repairs import Edit, Multiply, SetValues, ShareGlobalScale
from dtype_lint.scan.batches import weight_bytes
from dtype_lint.storage.store import Store
from dtype_lint.util.text import counted
from dtype_lint.weights.reader import TensorReader
from dtype_lint.weights.weight import Scale, Weight

# The factor between a 4-bit matrix and its source is measured to within this.
_FIT_TOLERANCE = 1.03


class _Projection(NamedTuple):
    blocks: Scale
    global_scale: Scale
    stored: float
    # The multiplier that gives the right weights with the block scales as they are.
    multiplier: float
    is_corrected: bool


def estimate(requests: Sequence[ShareGlobalScale], sources: Sources) -> Estimated:
    survey, result = sources.survey, Estimated()
    factors = {
        difference.part.weight: difference.factor
        for comparison in comparisons_behind(survey.reference).values()
        for difference in comparison.weights.differences
        if difference.cause == "factor" and difference.factor > 0
    }
    errors: list[float] = []
    corrected = 0
    groups = [[sources.owners[name][1] for name in (request.tensor, *request.siblings)] for request in requests]
    with survey.setup.progress(
        "Merging scales", sum(weight_bytes(each) for group in groups for each in group)
    ) as advance:
        for request, weights in zip(requests, groups, strict=True):
            members = [_projection(weight, factors.get(weight), sources) for weight in weights]
            edits, group_errors = _shared(_snapped(members), survey.checkpoint.store)
            advance(sum(map(weight_bytes, weights)))
            if max(group_errors, default=0) > MOST_ADDED_ERROR:
                reason = f"rounding the block scales again would add an error of {percent(max(group_errors))}"
                result.left[request.tensor] = reason
                continue
            result.edits += edits
            errors += group_errors
            corrected += sum(member.is_corrected for member in members)
    if corrected:
        result.basis.append(
            f"For {counted(corrected, 'projection')}, the reference shows by how much the global scale is wrong."
        )
    if errors:
        result.basis.append(
            "Each group gets the global scale of its projection with the widest range. The block scales of "
            f"{counted(len(errors), 'other projection')} shrink to match, so that each decodes to the weights that its "
            "own global scale gave. No code changes."
        )
    if any(errors):
        result.added_error.append(
            f"Rounding the block scales again changes a matrix by about {percent(median(errors))} (median) and "
            f"{percent(max(errors))} at most. It is independent of NVFP4's own error of about 9.5%, which grows to "
            f"{math.hypot(0.095, max(errors)):.1%} at most."
        )
    else:
        result.added_error.append("None: no block scale has to be rounded.")
    return result


def _projection(weight: Weight, factor: float | None, sources: Sources) -> _Projection:
    """`factor` is how many times larger than the reference's the weights come out."""
    blocks, tally = weight.scale("weight"), sources.survey.scans[weight].tally("global")
    assert blocks is not None
    assert tally is not None
    return _Projection(
        blocks, tally.scale, tally.high, tally.scale.multiplier(tally.high) / (factor or 1), bool(factor)
    )


def _snapped(members: list[_Projection]) -> list[_Projection]:
    """A corrected scale is only measured roughly, so one that is close to a sibling's is set to the sibling's."""

    def snapped(member: _Projection) -> _Projection:
        for other in members:
            if not other.is_corrected and 1 / _FIT_TOLERANCE < other.multiplier / member.multiplier < _FIT_TOLERANCE:
                return member._replace(multiplier=other.multiplier)
        return member

    return [snapped(member) if member.is_corrected else member for member in members]


def _shared(members: list[_Projection], store: Store) -> tuple[list[Edit], list[float]]:
    """With the largest multiplier no block scale grows, so none can pass the largest E4M3 value."""
    common = max(member.multiplier for member in members)
    edits: list[Edit] = []
    errors = []
    for member in members:
        stored = float(np.float32(member.global_scale.multiplier(common)))
        if stored != member.stored:
            edits.append(SetValues(member.global_scale.tensor.name, [0], [stored]))
        if member.multiplier != common:
            shrinking, error = _shrunk(member.blocks, member.multiplier / common, store)
            edits += shrinking
            errors.append(error)
    return edits, errors


def _shrunk(blocks: Scale, factor: float, store: Store) -> tuple[list[Edit], float]:
    """The edits, and their relative error. A block's weights are in proportion to its scale, so no codes are read."""
    format, name = DTYPES[blocks.dtype].format or FP32, blocks.tensor.name
    difference = energy = 0.0
    vanishing: list[int] = []
    with store.reader([blocks.tensor.span]) as reader:
        for first, page in TensorReader(reader).scale_pages(blocks):
            exact = page.astype(np.float64) * factor
            rounded = format.round(exact)
            # A scale of zero would erase its block, so it stays at the smallest value, as the quantizers leave it.
            lost = np.flatnonzero((rounded == 0) & (exact > 0))
            rounded[lost] = format.min_positive
            vanishing += (first + lost).tolist()
            difference += float(np.square(rounded - exact).sum())
            energy += float(np.square(exact).sum())
    edits: list[Edit] = [Multiply(name, factor, read_as=read_as(blocks))]
    if vanishing:
        edits.append(SetValues(name, vanishing, [format.min_positive] * len(vanishing), read_as(blocks)))
    error = math.sqrt(difference / energy) if energy else 0.0
    # A ratio that is a power of two only to float32's precision is still exact.
    return edits, error if error > 1e-6 else 0.0
