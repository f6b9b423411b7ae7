"""The probe's built-in images, sounds and token ids. Its texts are in observe/inputs.py."""

import numpy as np

from dtype_lint.flow.bounds.images import ordinary_images
from dtype_lint.numerics.formats import Array
from dtype_lint.observe.inputs import TEXTS

# Each text is cut to this many tokens, so that they run as one batch with no padding.
TEXT_TOKENS = 48

_IMAGE_SIDE = 224
_IMAGES = ("solid red", "solid green", "solid blue", "solid white", "solid black", "horizontal", "fine", "noise")
_AUDIO_SECONDS = 2


def images() -> dict[str, Array]:
    """8-bit RGB."""
    everything = ordinary_images(_IMAGE_SIDE, _IMAGE_SIDE)
    chosen = (name for name in everything if any(kind in name for kind in _IMAGES))
    return {
        f"the built-in {name.removeprefix('a ')}": np.rint(everything[name] * 255).astype(np.uint8) for name in chosen
    }


def sounds(rate: int) -> dict[str, Array]:
    time = np.arange(_AUDIO_SECONDS * rate) / rate
    waves = {
        "the built-in 440 Hz tone": 0.5 * np.sin(2 * np.pi * 440 * time),
        "the built-in rising tone": np.sin(2 * np.pi * (50 + 1500 * time) * time),
        "the built-in white noise": np.random.default_rng(0).uniform(-0.5, 0.5, time.size),
        "the built-in silent audio": np.zeros(time.size),
    }
    return {name: wave.astype(np.float32) for name, wave in waves.items()}


def token_ids(vocabulary: int, length: int) -> dict[str, list[int]]:
    """For a model with no tokenizer: the texts' bytes, and random ids from the whole vocabulary."""
    rng = np.random.default_rng(0)
    as_bytes = [[byte % vocabulary for byte in text.encode()[:length]] for text in list(TEXTS.values())[::2]]
    random = [rng.integers(vocabulary, size=length).tolist() for _ in range(6)]
    return {f"token sequence {number}": ids for number, ids in enumerate([*as_bytes, *random], 1)}
