"""Images as a part takes them: as many and as large as its budget allows, normalized, and cut into patches."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from dtype_lint.flow import ops
from dtype_lint.flow.bounds.images import input_range
from dtype_lint.flow.bounds.value import Pixels
from dtype_lint.flow.rows import CannotRun, Media, Sample
from dtype_lint.numerics.formats import Array
from dtype_lint.observe.media.image_files import read_image
from dtype_lint.observe.media.pictures import built_in_pictures
from dtype_lint.observe.media.request import MediaRequest
from dtype_lint.observe.media.resizing import MAX_PATCHES, fitted

# A side in patches, and in pixels. Under this an image has too few patches to show the large values of a tower.
_SMALLEST_GRID, _SMALLEST_SIDE = 6, 64
_MOST_SHORT, _FEWEST_DEEP = 3, 2
# What a patch costs besides its products, counted in multiply-adds. It keeps a tiny model's images few.
_LEAST_COST = 10_000_000


def samples(request: MediaRequest) -> Iterator[Sample]:
    op, instance = request.op, request.plan.instance
    assert isinstance(op, ops.Image)
    pixels = op.pixels(instance)
    if pixels.outer:
        request.remark(
            "No image processor's config says how pixels are normalized. They were scaled to [-1, 1], which can find "
            "an overflow, and cannot rule one out."
        )
        pixels = Pixels((-1.0,), (1.0,), colour_innermost=op.colour_innermost)
    side, count = _side_and_count(op, request)
    is_whole = op.accepts_smaller or side == _own_side(op)
    for label, picture in islice(built_in_pictures(side * op.patch, side * op.patch), count):
        sized = label if side == _own_side(op) else f"{label} at {side * op.patch} pixels"
        yield Sample(sized, media=patches(picture, op, pixels, is_whole=is_whole))
    settings = instance.model.component.processor_settings("image_processor")
    for label, path in request.images.items():
        (*tiles, whole), is_reduced = fitted(read_image(path), op, settings)
        if is_reduced:
            request.remark(f"The run made {label} smaller than the model's processor would, to save time and memory.")
        yield from (
            Sample(f"tile {number} of {label}", media=patches(tile, op, pixels)) for number, tile in enumerate(tiles, 1)
        )
        yield Sample(label, media=patches(whole, op, pixels))


def _own_side(op: ops.Image) -> int:
    side = op.image // op.patch
    if op.accepts_smaller and op.patch > 1:
        side = min(side, math.isqrt(MAX_PATCHES))
    side -= side % op.multiple
    if not side:
        raise CannotRun(f"an image of {op.image} pixels has no room for {op.multiple} patches of {op.patch}")
    return side


def _side_and_count(op: ops.Image, request: MediaRequest) -> tuple[int, int]:
    """The side in patches of the built-in images, and how many of them are run."""
    own = _own_side(op)
    affordable = int(request.budget / (op.cost_per_patch or max(request.plan.multiply_adds_per_row, _LEAST_COST)))
    count = affordable // own**2
    if request.purpose == "deep":
        return own, max(count, _FEWEST_DEEP)
    if count or (request.purpose == "whole" and not op.accepts_smaller):
        return own, min(max(count, 1), _MOST_SHORT)
    smallest = math.ceil(max(_SMALLEST_GRID, _SMALLEST_SIDE / op.patch) / op.multiple)
    return min(max(math.isqrt(affordable) // op.multiple, smallest) * op.multiple, own), 1


def patches(picture: Array, op: ops.Image, pixels: Pixels, *, is_whole: bool = True) -> Media:
    """From 8-bit RGB. As in a convolution, pixels past the last whole patch are left out."""
    size = op.patch
    rows, columns = (length // size for length in picture.shape[:2])
    cut = picture[: rows * size, : columns * size].reshape(rows, size, columns, size, 1, 3).repeat(op.frames, axis=4)
    flat = cut.transpose((0, 2, 4, 1, 3, 5) if op.colour_innermost else (0, 2, 5, 4, 1, 3)).reshape(rows * columns, -1)
    low, high = (bound.astype(np.float32) for bound in input_range(pixels, flat.shape[1]))
    return Media(low + flat * ((high - low) / 255), (rows, columns), is_whole)
