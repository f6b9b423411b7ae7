"""The user's own inputs, read and validated before any weight is."""

import importlib.util
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from dtype_lint.errors import UsageError
from dtype_lint.flow.rows import Sample
from dtype_lint.flow.serving import Serving
from dtype_lint.observe.inputs import Prompt
from dtype_lint.observe.media.image_files import labelled_images
from dtype_lint.observe.media.waves import AudioPiece, labelled_sounds
from dtype_lint.observe.scale_fits import FitLimits
from dtype_lint.util.globs import KeptInFp32
from dtype_lint.util.text import install_command


class ProbeRequest(Struct, frozen=True, dict=True):
    """Each input under the label that reports give it."""

    prompts: dict[str, Prompt]
    # Images are decoded when their turn comes, as all of them at once could fill the memory.
    images: dict[str, Path]
    sounds: dict[str, AudioPiece]

    @cached_property
    def positions(self) -> dict[str, int]:
        """Where each label comes among the user's inputs."""
        return {label: number for number, label in enumerate([*self.prompts, *self.images, *self.sounds])}


class ProbeSettings(Struct, frozen=True):
    request: ProbeRequest
    keep_fp32: KeptInFp32
    # How many times below the limit a value must stay.
    headroom: float
    serving: Serving
    fit_limits: FitLimits
    # Overflows are looked for only if a target is fp16.
    has_fp16_target: bool
    eager_attention: bool = False
    fp16_norms: bool = False
    # The built-in inputs of the numpy run.
    shared_samples: Sequence[Sample] = ()
    # Whether the first of them is compared with that run, module by module.
    compares: bool = False
    judges_text: bool = False


def make_request(prompts: dict[str, Prompt], images: list[Path], audio: list[Path]) -> ProbeRequest:
    for package in ("torch", "transformers"):
        if importlib.util.find_spec(package) is None:
            raise UsageError(f"--probe needs {package}; {install_command('probe')}")
    return ProbeRequest(prompts, labelled_images(images), labelled_sounds(audio))
