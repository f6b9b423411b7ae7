"""Image patches to run through a flow: ordinary ones, and one aimed at each output channel."""

import math

import numpy as np

from dtype_lint.checkpoint.checkpoint import Component
from dtype_lint.flow.bounds.value import Pixels
from dtype_lint.numerics.formats import Array

COLOURS = {
    "red": (1, 0, 0),
    "green": (0, 1, 0),
    "blue": (0, 0, 1),
    "cyan": (0, 1, 1),
    "magenta": (1, 0, 1),
    "yellow": (1, 1, 0),
    "white": (1, 1, 1),
    "black": (0, 0, 0),
}
_LEVELS = 255
# No usual normalization takes a pixel further from zero: ImageNet's reaches 2.64. Its spread is the smallest too.
_ANY_NORMALIZATION, _LEAST_SPREAD = 3.0, 0.2


def processor_pixels(component: Component, *, colour_innermost: bool = False) -> Pixels:
    settings = component.processor_settings("image_processor")
    white = 1.0
    try:
        white = 255.0 if settings.get("do_rescale") is False else 255 * float(settings.get("rescale_factor", 1 / 255))
        normalization = {"image_mean": 0, "image_std": 1} if settings.get("do_normalize") is False else settings
        mean, spread = (np.array(normalization[key], float).ravel() for key in ("image_mean", "image_std"))
        with np.errstate(all="ignore"):
            pixels = Pixels(tuple(-mean / spread), tuple((white - mean) / spread), colour_innermost=colour_innermost)
        if mean.size and np.isfinite([pixels.low, pixels.high]).all():
            return pixels
        if not spread.all():
            return Pixels(outer=math.inf, colour_innermost=colour_innermost)
    except (KeyError, TypeError, ValueError):
        pass
    # Every usual normalization still produces all of [0, 1], so those patches stay valid inputs.
    outer = _ANY_NORMALIZATION + (white - 1) / _LEAST_SPREAD if white > 1 else _ANY_NORMALIZATION
    return Pixels(outer=outer, colour_innermost=colour_innermost)


def ordinary_images(height: int, width: int) -> dict[str, Array]:
    """RGB images of [height, width, 3] in [0, 1], on the 8-bit grid."""
    y, x = np.indices((height, width))
    grey = {
        "a horizontal gradient": x / max(width - 1, 1),
        "a vertical gradient": y / max(height - 1, 1),
        "a fine checkerboard": (x + y) % 2,
        "a coarse checkerboard": (2 * x // width + 2 * y // height) % 2,
    }
    images = {_solid(name): np.array(colour) for name, colour in COLOURS.items()}
    images |= {name: image[..., None] for name, image in grey.items()}
    images["a noise image"] = np.random.default_rng(0).random((height, width, 3))
    return {name: _to_grid(np.broadcast_to(image, (height, width, 3))) for name, image in images.items()}


def ordinary_patches(pixels: Pixels, size: int) -> dict[str, Array]:
    """The ordinary images as flat patches of `size` values."""
    colours = 1 if size % 3 else 3
    side = math.isqrt(size // colours)
    height, width = (side, side) if side * side * colours == size else (1, size // colours)
    images = {name: image[..., :colours] for name, image in ordinary_images(height, width).items()}
    if colours == 1:
        coloured = {_solid(name) for name, colour in COLOURS.items() if len(set(colour)) > 1}
        images = {name: image for name, image in images.items() if name not in coloured}
    return {
        name: (image if pixels.colour_innermost else image.transpose(2, 0, 1)).ravel() for name, image in images.items()
    }


def input_range(pixels: Pixels, size: int) -> tuple[Array, Array]:
    """What black and white become at each position of a patch."""
    if size % len(pixels.low):
        return np.full(size, min(pixels.low)), np.full(size, max(pixels.high))
    spread = np.tile if pixels.colour_innermost else np.repeat
    return spread(pixels.low, size // len(pixels.low)), spread(pixels.high, size // len(pixels.high))


def run_patches(pixels: Pixels, patches: Array) -> Array:
    low, high = (bound.astype(patches.dtype) for bound in input_range(pixels, patches.shape[-1]))
    inputs: Array = low + patches * (high - low)
    return inputs if pixels.norm is None else pixels.norm.apply(inputs)


def aimed_patches(pixels: Pixels, rows: Array) -> Array:
    """For each row of a weight, the valid patch that drives its output highest, or very nearly."""
    norm = pixels.norm
    if norm is None:
        return (rows > 0).astype(np.float32)
    direction = rows * norm.column_gain.values
    if norm.centred:
        # A LayerNorm ignores brightness and contrast, so any direction fits in the range of pixels.
        direction -= direction.min(axis=1, keepdims=True)
    direction = np.maximum(direction, 0)
    return _to_grid(direction / np.maximum(direction.max(axis=1, keepdims=True), np.float32(1e-30)))


def _solid(colour: str) -> str:
    return f"a solid {colour} image"


def _to_grid(image: Array) -> Array:
    rounded: Array = np.rint(image * _LEVELS) / _LEVELS
    return rounded
