"""The probe's built-in images, sounds and token ids. Its texts are in observe/inputs.py."""

import numpy as np

from dtype_lint.flow.bounds.images import ordinary_images
from dtype_lint.numerics.formats import Array
from dtype_lint.observe.inputs import TEXTS

# Each text is cut to this many tokens, so that they run as one batch with no padding.
TEXT_TOKENS = 48
# Two checkpoints are compared on these images, and on every sound but silence.
COMPARED_IMAGES = ("the built-in solid red image", "the built-in horizontal gradient", "the built-in noise image")
SILENCE = "the built-in silent audio"

_IMAGE_SIDE = 224
_IMAGES = (
    *(f"solid {colour} image" for colour in ("red", "green", "blue", "white", "black")),
    "horizontal gradient",
    "fine checkerboard",
    "noise image",
)
_AUDIO_SECONDS = 2


def images() -> dict[str, Array]:
    """8-bit RGB, by label. Noise comes last, because a comparison looks at the layers only on the last image."""
    ordinary = ordinary_images(_IMAGE_SIDE, _IMAGE_SIDE)
    return {f"the built-in {name}": np.rint(ordinary[f"a {name}"] * 255).astype(np.uint8) for name in _IMAGES}


def sounds(rate: int) -> dict[str, Array]:
    time = np.arange(_AUDIO_SECONDS * rate) / rate
    waves = {
        "the built-in 440 Hz tone": 0.5 * np.sin(2 * np.pi * 440 * time),
        "the built-in rising tone": np.sin(2 * np.pi * (50 + 1500 * time) * time),
        "the built-in white noise": np.random.default_rng(0).uniform(-0.5, 0.5, time.size),
        SILENCE: np.zeros(time.size),
    }
    return {name: wave.astype(np.float32) for name, wave in waves.items()}


def token_ids(vocabulary: int, length: int) -> dict[str, list[int]]:
    """For a model with no tokenizer: the texts' bytes, and random ids from the whole vocabulary."""
    rng = np.random.default_rng(0)
    as_bytes = [[byte % vocabulary for byte in text.encode()[:length]] for text in list(TEXTS.values())[::2]]
    random = [rng.integers(vocabulary, size=length).tolist() for _ in range(6)]
    return {f"token sequence {number}": ids for number, ids in enumerate([*as_bytes, *random], 1)}
