"""Inputs as the model takes them.

Inputs of one shape form a batch, so nothing is ever padded. Batches that run together form a wave. A wave has a
limited size and is encoded only when its turn comes, so memory does not grow with the number of inputs.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from msgspec import Struct

from dtype_lint.flow.rows import Sample
from dtype_lint.observe.inputs import CAPTION, Prompt
from dtype_lint.observe.media.waves import SILENCE
from dtype_lint.observe.observation import Observation
from dtype_lint.observe.probe.failures import CannotProbe, reason_to_skip
from dtype_lint.observe.probe.inputs import built_in
from dtype_lint.observe.probe.inputs.media import MediaInputs
from dtype_lint.observe.probe.inputs.processors import Processors
from dtype_lint.observe.probe.inputs.text import Encoded, TextInputs
from dtype_lint.observe.probe.request import ProbeRequest
from dtype_lint.results.findings import Skipped
from dtype_lint.util.text import some

Modality = Literal["text", "image", "audio"]
_Encoders = list[tuple[Modality, Callable[[], Encoded]]]
# Chooses the texts of a comparison, given the size of the vocabulary, the longest input, and a way to tokenize.
ChooseTexts = Callable[[int, int, Callable[[Prompt], list[int]]], Sequence[Sample]]

# An image can be thousands of patches, so few go in a batch; the batches still share each weight.
_BATCH_LIMITS = {"text": 32, "image": 2, "audio": 2}
# The limit on the user's inputs in one wave. The built-in inputs do not count, and all go in the first wave.
_WAVE_TOKENS = 1024
# Each shape runs in a thread, and the allocator keeps some memory for each thread.
_WAVE_SHAPES = 4
# An image or a sound counts as at least this many tokens.
_LEAST_TOKENS = {"text": 0, "image": 256, "audio": 512}
# After an image or a sound, only the logits of the text at the end mean anything.
_LAST_LOGITS = 8


class Batch(Struct):
    modality: Modality
    labels: list[str]
    arguments: dict[str, Any]
    spell: Callable[[int], str]
    # Set if the batch is one input of the numpy run, and its values are compared or its predictions judged.
    sample: Sample | None = None
    is_compared: bool = False
    # For comparing two checkpoints: how many of the last tokens need all their logits.
    last_logits: int | None = None
    # Runs the model, where passing it `arguments` is not enough.
    call: Callable[[], Any] | None = None
    # For a diffusion model: whether its hidden states are feature maps, with channels first, or rows of tokens.
    layout: Literal["maps", "tokens"] | None = None

    @property
    def ids(self) -> torch.Tensor | None:
        """The tokens that get logits."""
        return self.arguments.get("decoder_input_ids", self.arguments.get("input_ids"))

    @property
    def whole_logits_from(self) -> int | None:
        """The first position whose logits are all needed."""
        if self.last_logits and self.ids is not None:
            return max(self.ids.shape[-1] - self.last_logits, 0)
        if self.sample is None:
            return None
        return 0 if self.is_compared else max(self.sample.scored.start - 1, 0)


class _EncodedInput(NamedTuple):
    modality: Modality
    label: str
    arguments: dict[str, Any]
    sample: Sample | None = None
    is_compared: bool = False

    @property
    def kind(self) -> tuple[Any, ...]:
        """Inputs of the same kind can share a batch."""
        if self.sample:
            return (self.sample,)
        shapes = ((key, value.shape if torch.is_tensor(value) else self.label) for key, value in self.arguments.items())
        return self.modality, *shapes

    @property
    def tokens(self) -> int:
        ids = self.arguments.get("input_ids")
        return max(0 if ids is None else ids.numel(), _LEAST_TOKENS[self.modality])


class InputEncoder:
    def __init__(
        self,
        model: Any,
        processors: Processors,
        request: ProbeRequest,
        observation: Observation,
        shared: Sequence[Sample] = (),
        *,
        compares: bool = False,
        text_only: bool = False,
    ) -> None:
        """`shared` holds the inputs of the numpy run. With `compares`, the first is compared with that run."""
        self._shared = shared
        self._compares = compares
        self._text_only = text_only
        self._config = model.config
        self._text_config = model.config.get_text_config()
        self._request = request
        self._observation = observation
        self._parameters = inspect.signature(model.forward).parameters
        self._takes_text = "input_ids" in self._parameters
        self._text = TextInputs(model.config, processors, request, observation)
        self._media = MediaInputs(model, self._text, processors, request, observation)

    def waves(self) -> Iterator[list[Batch]]:
        wave: dict[tuple[Any, ...], list[_EncodedInput]] = {}
        tokens, kinds = 0, set[tuple[Any, ...]]()
        for encoded in self._inputs():
            if encoded.label in self._request.positions:
                is_full = tokens + encoded.tokens > _WAVE_TOKENS or len(kinds | {encoded.kind}) > _WAVE_SHAPES
                if tokens and is_full:
                    yield self._batches(wave)
                    wave, tokens, kinds = {}, 0, set()
                tokens += encoded.tokens
                kinds.add(encoded.kind)
            wave.setdefault(encoded.kind, []).append(encoded)
        if wave:
            yield self._batches(wave)

    @property
    def has_text(self) -> bool:
        """False if made-up token ids stood in for text."""
        return not self._text.has_used_ids

    def few_inputs(self, choose_texts: ChooseTexts) -> Iterator[Batch]:
        """What two checkpoints are compared on: the user's inputs and a few built-in ones, one in each batch."""

        def texts() -> Encoded:
            for sample in choose_texts(self._text.vocabulary, self._text.max_tokens, self._text.tokens):
                yield sample.label, self._text.arguments(sample)

        def pictures() -> Encoded:
            yield from self._media.users_images()
            for label, arguments in self._media.built_in_images():
                if label in built_in.COMPARED_IMAGES:
                    yield label, arguments

        def sounds() -> Encoded:
            yield from self._media.users_sounds()
            for label, arguments in self._media.built_in_sounds():
                if label != SILENCE:
                    yield label, arguments

        for encoded in self._encoded([("text", texts), ("image", pictures), ("audio", sounds)]):
            batch = self._batch([encoded])
            if batch.ids is not None:
                batch.last_logits = batch.ids.shape[-1] if batch.modality == "text" else _LAST_LOGITS
            yield batch

    def _modalities(self) -> dict[Modality, bool]:
        """Whether the model takes text alone, images, and audio."""
        images = "pixel_values" in self._parameters and self._has_tower("vision_config")
        has_audio_parameter = "input_features" in self._parameters or "input_values" in self._parameters
        audio = has_audio_parameter and self._has_tower("audio_config")
        # A model that pairs two towers, as CLIP does, cannot take text alone.
        paired = images and self._takes_text and self._text.placeholder("image") is None
        text = self._takes_text and not paired
        if not (text or images or audio):
            raise CannotProbe("it takes neither text, images nor audio")
        return {"text": text, "image": images, "audio": audio}

    def _inputs(self) -> Iterator[_EncodedInput]:
        """The built-in inputs, and then the user's."""
        takes = self._modalities()
        encoders: _Encoders = [
            ("text", self._text.built_in),
            ("image", self._media.built_in_images),
            ("audio", self._media.built_in_sounds),
            ("text", partial(self._text.shared, self._shared)),
            ("text", self._text.prompts),
            ("image", self._media.users_images),
            ("audio", self._media.users_sounds),
        ]
        for option, given, taken in (
            ("--prompt", self._request.prompts, self._takes_text),
            ("--image", self._request.images, takes["image"]),
            ("--audio", self._request.sounds, takes["audio"]),
        ):
            if given and not taken:
                self._observation.unused_options.append(option)
        return self._encoded(encoders)

    def _encoded(self, encoders: _Encoders) -> Iterator[_EncodedInput]:
        """Leaves out the modalities that the model does not take."""
        takes = self._modalities()
        for modality, encode in encoders:
            if not takes[modality]:
                continue
            try:
                for label, encoded in encode():
                    yield self._input(modality, label, self._complete(encoded))
            except Exception as error:
                record_not_run(self._observation, modality, error)

    def _input(self, modality: Modality, label: str, arguments: dict[str, Any]) -> _EncodedInput:
        for key in arguments.keys() & {"input_ids", "decoder_input_ids"}:
            self._text.learn_spellings(arguments[key].flatten().tolist())
        sample = next((sample for sample in self._shared if sample.label == label), None)
        # If its tokens had to be cut or replaced, it no longer matches the run's input, and is only run for overflows.
        if sample is None or tuple(arguments["input_ids"][0].tolist()) != sample.ids:
            return _EncodedInput(modality, label, arguments)
        is_compared = self._compares and sample is self._shared[0]
        if self._config.model_type == "paligemma":
            # A pattern reads text from left to right, which PaliGemma does only with text marked as its answer.
            arguments["token_type_ids"] = torch.ones_like(arguments["input_ids"])
        return _EncodedInput(modality, label, arguments, sample if sample.scored or is_compared else None, is_compared)

    def _has_tower(self, key: str) -> bool:
        """A model that takes no text is itself the tower. Any other has a section for it in its config."""
        return not self._text_only and (not self._takes_text or getattr(self._config, key, None) is not None)

    def _complete(self, encoded: Mapping[str, Any]) -> dict[str, Any]:
        """Drops the arguments that the model does not take, and adds the input of a decoder."""
        arguments = {key: value for key, value in encoded.items() if key in self._parameters}
        if "decoder_input_ids" in self._parameters and self._config.is_encoder_decoder:
            starts = (
                getattr(config, key, None)
                for key in ("decoder_start_token_id", "pad_token_id")
                for config in (self._config, self._text_config)
            )
            start = next((token for token in starts if isinstance(token, int)), 0)
            ids = arguments["input_ids"][0].tolist() if "input_ids" in arguments else self._text.tokens(CAPTION, 16)
            arguments["decoder_input_ids"] = torch.tensor([[start, *ids[:-1]]])
        return arguments

    def _batches(self, wave: dict[tuple[Any, ...], list[_EncodedInput]]) -> list[Batch]:
        # Without a padding token, a classifier refuses to take several sequences at once.
        alone = (
            "Classification" in str(self._config.architectures)
            and getattr(self._text_config, "pad_token_id", 0) is None
        )
        batches = []
        for members in wave.values():
            size = 1 if alone else _BATCH_LIMITS[members[0].modality]
            batches += [self._batch(members[start : start + size]) for start in range(0, len(members), size)]
        return batches

    def _batch(self, members: list[_EncodedInput]) -> Batch:
        arguments = members[0].arguments
        if len(members) > 1:
            arguments = {key: torch.cat([member.arguments[key] for member in members]) for key in arguments}
        if "use_cache" in self._parameters:
            arguments = arguments | {"use_cache": False}
        first, labels = members[0], [member.label for member in members]
        return Batch(first.modality, labels, arguments, self._text.spell, first.sample, first.is_compared)


def record_not_run(
    observation: Observation, modality: Modality, error: BaseException, user_labels: Sequence[str] = ()
) -> None:
    """Only the first reason is kept for each kind of input, as a thousand prompts could give a thousand.

    `user_labels` names the user's inputs in the batch that failed.
    """
    name, reason = f"probe ({modality})", reason_to_skip(error)
    if all(skipped.name != name for skipped in observation.skipped):
        subject = {"text": "text was", "image": "images were", "audio": "audio was"}[modality]
        reason += f" (on {some(user_labels)})" if user_labels else ""
        observation.skipped.append(Skipped(name, f"{subject} not run: {reason}"))
