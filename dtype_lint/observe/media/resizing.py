"""Fitting the user's image to a model, as its image processor in transformers 5.27 does."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dtype_lint.checkpoint.checkpoint import Config
from dtype_lint.flow import ops
from dtype_lint.flow.rows import CannotRun
from dtype_lint.numerics.formats import Array
from dtype_lint.observe.media.image_files import MAX_PIXELS

if TYPE_CHECKING:
    from PIL.Image import Image

# The time of attention grows with the square of the patches. Gemma 3 has this many.
MAX_PATCHES = 4096
# Pillow's numbers for its filters.
_LANCZOS, _BICUBIC = 1, 3
_LONGEST_TILED = 4096


class Fitted(NamedTuple):
    # 8-bit RGB: any tiles, and then the whole image.
    pictures: list[Array]
    # Whether it is smaller than the processor would make it.
    is_reduced: bool = False


def fitted(image: "Image", op: ops.Image, settings: Config) -> Fitted:
    try:
        resample = int(settings.get("resample", _LANCZOS if op.resize == "tiles" else _BICUBIC))
        if op.resize == "tiles":
            return Fitted([np.asarray(tile) for tile in _tiles(image, op.image, settings, resample)])
        if op.resize == "fixed":
            return Fitted([np.asarray(_fixed(image, op, settings, resample))])
        unit = op.patch * op.multiple
        rows, columns = _SIZES[op.resize](image.height, image.width, unit, op, settings)
        # A part that has a row for each pixel gets no more of them than in its own size.
        most = max(MAX_PATCHES // op.multiple**2, (op.image // unit) ** 2 if op.patch == 1 else 1)
        shrink = min(math.sqrt(most / (rows * columns)), 1)
        height, width = (min(max(int(count * shrink), 1), most) * unit for count in (rows, columns))
        return Fitted([np.asarray(_resized(image, height, width, resample))], shrink < 1)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        raise CannotRun("the sizes or the filter in the image processor's config are not usable") from None


def _resized(image: "Image", height: int, width: int, resample: int) -> "Image":
    if height * width > MAX_PIXELS:
        raise CannotRun(f"its processor would make the image {width:,} by {height:,} pixels, which is too large")
    return image.resize((width, height), resample)


def _fixed(image: "Image", op: ops.Image, settings: Config, resample: int) -> "Image":
    """Stretched to the model's size, or else scaled by its shorter side and cut to its middle."""
    size, is_cropped = settings.get("size"), settings.get("do_center_crop", "crop_size" in settings)
    if not (size and is_cropped):
        return _resized(image, op.image, op.image, resample)
    if settings.get("do_pad") and "Llava" in str(settings.get("image_processor_type")):
        image = _on_square(image, tuple(int(255 * mean) for mean in settings["image_mean"]))
    if shortest := size.get("shortest_edge") if isinstance(size, dict) else size:
        height, width = (int(shortest * side / min(image.size)) for side in (image.height, image.width))
    else:
        height, width = size["height"], size["width"]
    top, left = (height - op.image) // 2, (width - op.image) // 2
    return _resized(image, height, width, resample).crop((left, top, left + op.image, top + op.image))


def _on_square(image: "Image", colour: tuple[int, ...]) -> "Image":
    from PIL import Image

    side = max(image.size)
    if side**2 > MAX_PIXELS:
        raise CannotRun(f"its processor would pad the image to {side:,} pixels a side, which is too large")
    square = Image.new("RGB", (side, side), colour)
    square.paste(image, ((side - image.width) // 2, (side - image.height) // 2))
    return square


def _tiles(image: "Image", side: int, settings: Config, resample: int) -> list["Image"]:
    """Idefics3's and SmolVLM's way: scaled, stretched to a whole number of tiles, and cut."""

    def with_longest(longest: int, unit: int) -> "Image":
        is_wide, aspect = image.width >= image.height, image.width / image.height
        other = max(math.ceil(int(longest / aspect if is_wide else longest * aspect) / unit) * unit, 1)
        return _resized(image, *((other, longest) if is_wide else (longest, other)), resample)

    if settings.get("do_resize", True):
        image = with_longest(min(settings.get("size", {}).get("longest_edge", 4 * side), _LONGEST_TILED), 2)
    if not settings.get("do_image_splitting", True):
        return [_resized(image, side, side, resample)]
    image = with_longest(math.ceil(max(image.size) / side) * side, side)
    corners = [(left, top) for top in range(0, image.height, side) for left in range(0, image.width, side)]
    tiles = [image.crop((left, top, left + side, top + side)) for left, top in corners if len(corners) > 1]
    return [*tiles, _resized(image, side, side, resample)]


# Each of these gives the rows and columns in squares of `unit` pixels.
def _within_area(height: int, width: int, unit: int, op: ops.Image, settings: Config) -> tuple[int, int]:
    """Qwen-VL's way."""
    size: dict[str, Any] = settings.get("size") or {}
    least = settings.get("min_pixels") or size.get("shortest_edge") or size.get("min_pixels") or 56**2
    most = settings.get("max_pixels") or size.get("longest_edge") or size.get("max_pixels") or 28**2 * 1280
    rows, columns = round(height / unit), round(width / unit)
    if rows * columns * unit**2 > most:
        factor = math.sqrt(height * width / most)
        return max(math.floor(height / factor / unit), 1), max(math.floor(width / factor / unit), 1)
    if rows * columns * unit**2 < least:
        factor = math.sqrt(least / (height * width))
        return math.ceil(height * factor / unit), math.ceil(width * factor / unit)
    return rows, columns


def _within_longest_edge(height: int, width: int, unit: int, op: ops.Image, settings: Config) -> tuple[int, int]:
    """Pixtral's way."""
    longest = (settings.get("size") or {}).get("longest_edge", op.image)
    ratio = max(height / longest, width / longest, 1)
    return math.ceil(max(int(height / ratio), 1) / unit), math.ceil(max(int(width / ratio), 1) / unit)


def _filling(height: int, width: int, unit: int, op: ops.Image, settings: Config) -> tuple[int, int]:
    """Gemma 4's way."""
    most = settings.get("max_soft_tokens", 280)
    factor = math.sqrt(most * unit**2 / (height * width))
    rows, columns = math.floor(factor * height / unit), math.floor(factor * width / unit)
    if not rows:
        return 1, min(width // height, most)
    return (rows, columns) if columns else (min(height // width, most), 1)


_SIZES = {"area": _within_area, "longest_edge": _within_longest_edge, "fill": _filling}
