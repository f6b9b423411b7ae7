"""The built-in pictures."""

from collections.abc import Iterator

import numpy as np

from dtype_lint.flow.bounds.images import COLOURS
from dtype_lint.numerics.formats import Array


def built_in_pictures(height: int, width: int) -> Iterator[tuple[str, Array]]:
    """Each label, and 8-bit RGB of [height, width, 3]. The first has a bit of everything, as it may be the last."""
    y, x = np.indices((height, width), dtype=np.int32)
    random, colours = np.random.default_rng(0), np.array(list(COLOURS.values()), np.uint8) * 255
    black, white = colours[-1], colours[-2]
    noise = random.integers(256, size=(height, width, 3), dtype=np.uint8)
    smooth = (np.stack([x / width, y / height, (1 + np.sin(6 * (x + y) / (height + width))) / 2], -1) * 255).astype(
        np.uint8
    )
    # Seven squares, so that their edges do not follow those of the patches.
    squares = np.where(((7 * x // width + 7 * y // height) % 2)[..., None], white, black)
    bars = colours[len(colours) * x // width]
    is_top, is_left = (2 * y < height)[..., None], (2 * x < width)[..., None]
    flat = np.where(is_left, white, colours[3 * (2 * x % width) // width])
    yield (
        "the built-in test card",
        np.where(is_top, flat, np.where((4 * y < 3 * height)[..., None], squares, np.where(is_left, noise, smooth))),
    )
    yield "the built-in white image", np.broadcast_to(white, noise.shape)
    yield "the built-in checkerboard", squares
    yield "the built-in noise image", noise
    yield "the built-in smooth image", smooth
    yield "the built-in colour bars", bars
    yield "the built-in black image", np.broadcast_to(black, noise.shape)
    # Like a page of print: thin dark marks in lines, on white.
    is_ink = (y % 12 < 7) & (noise[y // 2, x // 2, 0] < 100)
    yield "the built-in page", np.where(is_ink[..., None], black, white)
