"""What a maker of samples is asked for."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct

from dtype_lint.flow import ops
from dtype_lint.flow.rows import Sample
from dtype_lint.observe.inputs import Samples
from dtype_lint.observe.media.waves import AudioPiece
from dtype_lint.observe.run.passes import RunPlan

# "whole" is the short run again, after an input that was smaller than any real one showed an excess.
Purpose = Literal["short", "whole", "deep"]

# In multiply-adds. The first is two images in ViT-base, and the last is about half a minute on two cores.
_SHORT_BUDGET, _FEEDING_BUDGET, _DEEP_BUDGET = 40e9, 10e9, 1e12


class MediaRequest(Struct, frozen=True, kw_only=True):
    plan: RunPlan
    purpose: Purpose
    # Whether a text model takes its features. That model's own run then takes most of the time.
    feeds_text: bool
    # The user's files, by label. With --deep they wait for the long run.
    images: Mapping[str, Path]
    sounds: Mapping[str, AudioPiece]
    # The built-in texts as tokens.
    text: Callable[[], Samples]
    # What the parts that feed this one gave, as the media of samples.
    features: Sequence[Sample]
    # It puts a sentence into the report.
    remark: Callable[[str], None]

    @property
    def op(self) -> ops.MediaInput | None:
        return self.plan.media_input

    @property
    def budget(self) -> float:
        """The multiply-adds that the built-in inputs should take in all."""
        return _DEEP_BUDGET if self.purpose == "deep" else _FEEDING_BUDGET if self.feeds_text else _SHORT_BUDGET
