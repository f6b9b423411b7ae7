"""Turning images and sounds into a model's inputs, inside a prompt where the model needs one."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image

from dtype_lint.numerics.formats import Array
from dtype_lint.observe.inputs import AUDIO_PROMPT, IMAGE_PROMPT, TEXTS
from dtype_lint.observe.media.image_files import read_image
from dtype_lint.observe.media.waves import built_in_sounds
from dtype_lint.observe.observation import Observation
from dtype_lint.observe.probe.failures import CannotProbe
from dtype_lint.observe.probe.inputs import built_in
from dtype_lint.observe.probe.inputs.processors import Processors
from dtype_lint.observe.probe.inputs.text import Encoded, TextInputs
from dtype_lint.observe.probe.request import ProbeRequest

_AUDIO_RATE = 16_000


class MediaInputs:
    def __init__(
        self, model: Any, text: TextInputs, processors: Processors, request: ProbeRequest, observation: Observation
    ) -> None:
        self._config = model.config
        self._text = text
        self._processors = processors
        self._request = request
        self._observation = observation
        self._parameters = inspect.signature(model.forward).parameters
        self._takes_text = "input_ids" in self._parameters

    def built_in_images(self) -> Encoded:
        if not self._processors.has_preprocessor:
            self._observation.remarks.append(
                "With no image processor in the checkpoint, pixels were scaled to [-1, 1]."
            )
        return self._images((label, Image.fromarray(array)) for label, array in built_in.images().items())

    def users_images(self) -> Encoded:
        return self._images((label, read_image(path)) for label, path in self._request.images.items())

    def _images(self, pictures: Iterator[tuple[str, Image.Image]]) -> Encoded:
        placeholder = self._text.placeholder("image") if self._takes_text else None
        # For a model such as CLIP, which needs some text with each image. The user's prompts are taken first.
        texts = [*TEXTS.values(), *map(str, self._request.prompts.values())][::-1]
        for position, (label, picture) in enumerate(pictures):
            if placeholder is not None and self._processors.has_preprocessor and self._processors.has_vocabulary:
                yield label, self._text.combined().with_image(IMAGE_PROMPT, picture)
                continue
            encoded = dict(self._pixels(picture))
            if placeholder is not None:
                ids = [placeholder] * self._tokens_per_image() + self._text.tokens(IMAGE_PROMPT, 16)
                encoded["input_ids"] = torch.tensor([ids])
            elif self._takes_text:
                encoded["input_ids"] = torch.tensor(
                    [self._text.tokens(texts[position % len(texts)], built_in.TEXT_TOKENS)]
                )
            yield label, encoded

    def _pixels(self, picture: Image.Image) -> Mapping[str, Any]:
        if self._processors.has_preprocessor:
            encoded: Mapping[str, Any] = self._processors.images(images=[picture], return_tensors="pt")
            return encoded
        config = getattr(self._config, "vision_config", None) or getattr(self._config, "encoder", self._config)
        size = getattr(config, "image_size", None) or picture.size
        height, width = (size, size) if isinstance(size, int) else size
        pixels = torch.tensor(np.asarray(picture.resize((width, height)), np.float32) / 127.5 - 1)
        return {"pixel_values": pixels.permute(2, 0, 1)[None, : getattr(config, "num_channels", 3)]}

    def _tokens_per_image(self) -> int:
        for key in ("mm_tokens_per_image", "image_seq_length"):
            if isinstance(count := getattr(self._config, key, None), int):
                return count
        raise CannotProbe("the checkpoint has no processor that puts an image into a prompt")

    def built_in_sounds(self) -> Encoded:
        return self._sounds(lambda rate: built_in_sounds(rate).items())

    def users_sounds(self) -> Encoded:
        return self._sounds(lambda rate: ((label, piece.wave(rate)) for label, piece in self._request.sounds.items()))

    def _sounds(self, waves_at: Callable[[int], Iterable[tuple[str, Array]]]) -> Encoded:
        if not self._processors.has_preprocessor:
            if "input_values" not in self._parameters or self._takes_text:
                raise CannotProbe("the checkpoint has no feature extractor")
            yield from ((label, {"input_values": torch.tensor(wave[None])}) for label, wave in waves_at(_AUDIO_RATE))
            return
        if self._takes_text:
            processor = self._text.combined()
            if processor.sampling_rate is None:
                raise CannotProbe("the checkpoint has no feature extractor")
            for label, wave in waves_at(processor.sampling_rate):
                yield label, processor.with_sound(AUDIO_PROMPT, wave)
            return
        extractor = self._processors.audio
        for label, wave in waves_at(extractor.sampling_rate):
            yield label, extractor([wave], sampling_rate=extractor.sampling_rate, return_tensors="pt")
