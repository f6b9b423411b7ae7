"""The probe's built-in images and token ids. It shares its texts and its sounds with the run."""

import numpy as np

from dtype_lint.flow.bounds.images import ordinary_images
from dtype_lint.numerics.formats import Array
from dtype_lint.observe.inputs import TEXTS

# Each text is cut to this many tokens, so that they run as one batch with no padding.
TEXT_TOKENS = 48
# Two checkpoints are compared on these images, and on every sound but silence.
COMPARED_IMAGES = ("the built-in solid red image", "the built-in horizontal gradient", "the built-in noise image")

_IMAGE_SIDE = 224
_IMAGES = (
    *(f"solid {colour} image" for colour in ("red", "green", "blue", "white", "black")),
    "horizontal gradient",
    "fine checkerboard",
    "noise image",
)


def images() -> dict[str, Array]:
    """8-bit RGB, by label. Noise comes last, because a comparison looks at the layers only on the last image."""
    ordinary = ordinary_images(_IMAGE_SIDE, _IMAGE_SIDE)
    return {f"the built-in {name}": np.rint(ordinary[f"a {name}"] * 255).astype(np.uint8) for name in _IMAGES}


def token_ids(vocabulary: int, length: int) -> dict[str, list[int]]:
    """For a model with no tokenizer: the texts' bytes, and random ids from the whole vocabulary."""
    rng = np.random.default_rng(0)
    as_bytes = [[byte % vocabulary for byte in text.encode()[:length]] for text in list(TEXTS.values())[::2]]
    random = [rng.integers(vocabulary, size=length).tolist() for _ in range(6)]
    return {f"token sequence {number}": ids for number, ids in enumerate([*as_bytes, *random], 1)}
