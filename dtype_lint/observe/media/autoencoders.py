"""The images that go into a VAE's encoder, and the latents that go into its decoder."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dtype_lint.flow import ops
from dtype_lint.flow.rows import CannotRun, Media, Sample
from dtype_lint.numerics.formats import Array
from dtype_lint.observe.media.image_files import read_image
from dtype_lint.observe.media.pictures import built_in_pictures
from dtype_lint.observe.media.request import MediaRequest
from dtype_lint.observe.run.passes import RunPlan


class _Size(NamedTuple):
    """The most that an image may have: as a side in latents and in pixels, and in the encoder's multiply-adds."""

    latents: int
    pixels: int
    multiply_adds: float


# SDXL's shapes just fit each. Its decoder overflows on most hard edges from the middle size on, and on few below that.
_SMALL, _MIDDLE, _LARGE = _Size(8, 64, 9e9), _Size(16, 128, 36e9), _Size(32, 256, 144e9)
_SHORT = {"test card": _MIDDLE, "fine checkerboard": _MIDDLE, "white image": _SMALL, "noise image": _SMALL}
_DEEP = dict.fromkeys(("test card", "fine checkerboard", "noise image"), _LARGE)
_FEWEST_LATENTS = 2


def pictures(request: MediaRequest) -> Iterator[Sample]:
    assert isinstance(request.op, ops.Picture)
    channels, plan = request.op.picture, request.plan
    sizes, others = (_DEEP, _MIDDLE) if request.purpose == "deep" else (_SHORT, None)
    for label, _ in _built_in(1):
        if size := sizes.get(label.removeprefix("the built-in "), others):
            side = _side(plan, size)
            picture = next(picture for name, picture in _built_in(side) if name == label)
            yield Sample(f"{label} at {side} pixels", media=_pixels(picture, channels))
    for label, path in request.images.items():
        image, unit, side = read_image(path), _shrinkage(plan), _side(plan, _LARGE)
        share = min(side / math.sqrt(image.width * image.height), 1)
        most = (side // unit) ** 2
        width, height = (min(max(int(length * share) // unit, 1), most) * unit for length in image.size)
        if share < 1:
            request.remark(f"The run made {label} {width} by {height} pixels, to save time and memory.")
        yield Sample(label, media=_pixels(np.asarray(image.resize((width, height))), channels))


def latents(request: MediaRequest) -> Iterator[Sample]:
    if not request.features:
        raise CannotRun("the encoder gave no latents for the decoder")
    yield from request.features


def _built_in(side: int) -> Iterator[tuple[str, Array]]:
    yield from built_in_pictures(side, side)
    yield "the built-in fine checkerboard", 255 * (np.indices((side, side, 3))[:2].sum(axis=0) % 2)


def _pixels(picture: Array, channels: int) -> Media:
    """From 8-bit RGB."""
    values = picture.reshape(-1, 3)[:, np.arange(channels) % 3].astype(np.float32) / 127.5 - 1
    return Media(values, picture.shape[:2])


def _shrinkage(plan: RunPlan) -> int:
    """How many pixels lie along the side of one latent."""
    return math.prod(node.op.stride for node in plan.nodes if isinstance(node.op, ops.Convolution))


def _side(plan: RunPlan, size: _Size) -> int:
    per_pixel, unit = 0.0, 1
    for node in plan.nodes:
        if isinstance(node.op, ops.Affine):
            unit *= node.op.stride if isinstance(node.op, ops.Convolution) else 1
            per_pixel += math.prod(node.weights[0].shape) / unit**2
    if _FEWEST_LATENTS * unit > _LARGE.pixels:
        raise CannotRun(f"it makes one latent of {unit:,} by {unit:,} pixels, so its images would be too large")
    pixels = min(size.pixels, math.sqrt(size.multiply_adds / max(per_pixel, 1)))
    return max(min(size.latents, int(pixels / unit)), _FEWEST_LATENTS) * unit
