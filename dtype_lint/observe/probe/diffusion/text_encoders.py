"""Prompts as a denoiser takes them: through the pipeline's text encoders, in the way that its pipeline uses them."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

import torch
from msgspec import Struct
from torch.nn.functional import pad

from dtype_lint.numerics.formats import FP16
from dtype_lint.observe.chat import Chat, TemplateError
from dtype_lint.observe.inputs import Prompt
from dtype_lint.observe.probe.diffusion.pipeline import Pipelines
from dtype_lint.observe.probe.failures import CannotProbe
from dtype_lint.observe.probe.forward import ProbeForward
from dtype_lint.observe.probe.inputs.batches import Batch
from dtype_lint.observe.probe.inputs.processors import Processors, open_processors
from dtype_lint.observe.probe.loading.model import build_from
from dtype_lint.observe.probe.loading.sources import WeightFile
from dtype_lint.observe.probe.watching.observer import SharedState
from dtype_lint.observe.tokenizer import NoTokenizer
from dtype_lint.scan.batches import weight_bytes
from dtype_lint.util.globs import KeptInFp32
from dtype_lint.util.progress import shown
from dtype_lint.weights.resolve import Model

_CLIP_TOKENS = 77
# Pipelines pad to 256 or 512 tokens, which would make the probe several times slower.
_PADDED_TOKENS = 128
_MAX_TOKENS = 512
# diffusers 0.43, pipeline_qwenimage.py: the prompt goes between these, and the tokens of the first are then dropped.
_QWEN_BEFORE = (
    "<|im_start|>system\nDescribe the image by detailing the color, shape, size, texture, quantity, text, "
    "spatial relationships of the objects and background:<|im_end|>\n<|im_start|>user\n"
)
_QWEN_AFTER = "<|im_end|>\n<|im_start|>assistant\n"


class TextEmbedding(NamedTuple):
    # A row for each token, and for some models one more vector for the whole prompt.
    tokens: torch.Tensor
    pooled: torch.Tensor | None = None


# From an encoder's tokenizer and a prompt: the token ids, and how many of the first are dropped from its output.
_Tokenize = Callable[[Processors, str], tuple[list[int], int]]


def _padded(length: int, processors: Processors, prompt: str) -> tuple[list[int], int]:
    tokenizer = processors.tokenizer
    longest = tokenizer.settings.get("model_max_length")
    length = min(length, longest) if isinstance(longest, int) and longest > 0 else length
    ids, filler = list(tokenizer.encode_within(length, prompt).ids), tokenizer.special_id("pad_token")
    if filler is None:
        raise NoTokenizer("the tokenizer has no padding token")
    padding = [filler] * (length - len(ids))
    return padding + ids if tokenizer.settings.get("padding_side") == "left" else ids + padding, 0


def _unpadded(processors: Processors, prompt: str) -> tuple[list[int], int]:
    return list(processors.tokenizer.encode_within(_MAX_TOKENS, prompt).ids), 0


def _as_chat(processors: Processors, prompt: str) -> tuple[list[int], int]:
    chat = Chat([{"role": "user", "content": prompt}])
    return _unpadded(processors, processors.template.render(chat, enable_thinking=True))


def _as_qwen_request(processors: Processors, prompt: str) -> tuple[list[int], int]:
    return _unpadded(processors, _QWEN_BEFORE + prompt + _QWEN_AFTER)[0], len(_unpadded(processors, _QWEN_BEFORE)[0])


_for_clip, _for_t5 = partial(_padded, _CLIP_TOKENS), partial(_padded, _PADDED_TOKENS)


class TextEncoders(Struct):
    """The text encoders beside one denoiser."""

    pipelines: Pipelines
    denoiser: Model
    prompts: Sequence[Prompt]

    def has(self, name: str) -> bool:
        return self.pipelines.sibling(self.denoiser, name) is not None

    def encode(self, name: str, tokenize: _Tokenize, layer: int | None = None) -> list[TextEmbedding]:
        """One pass over the weights. `layer` chooses among the hidden states, and None is the final output."""
        model, store = self.pipelines.sibling(self.denoiser, name), self.pipelines.store
        if model is None:
            raise CannotProbe(f"no {name} was checked with it")
        lazy = build_from(model, store)
        if lazy.own_code:
            raise CannotProbe(f"{name} needs the repo's own code")
        texts: dict[int, TextEmbedding] = {}

        def call(number: int, ids: list[int], dropped: int) -> None:
            if not ids:  # Some tokenizers give no token for the empty prompt, and a model cannot run on none.
                ids, dropped = [0], 1
            output = lazy.module(input_ids=torch.tensor([ids]), output_hidden_states=layer is not None)
            tokens = output.last_hidden_state if layer is None else output.hidden_states[layer]
            pooled = output.get("text_embeds", output.get("pooler_output"))
            texts[number] = TextEmbedding(tokens[0, dropped:].float(), None if pooled is None else pooled[0].float())

        with open_processors(store, model.component.folder) as processors:
            try:
                calls = [partial(call, i, *tokenize(processors, str(prompt))) for i, prompt in enumerate(self.prompts)]
            except NoTokenizer as problem:
                raise CannotProbe(str(problem)) from None
            except TemplateError as problem:
                raise CannotProbe(f"the chat template of {name} cannot be used: {problem}") from None
        # The encoder has a probe of its own, so nothing is watched here.
        with (
            shown(f"Encoding prompts with {name}", sum(map(weight_bytes, model.weights))) as advance,
            closing(WeightFile(store, advance)) as file,
        ):
            errors = ProbeForward(lazy, SharedState.discarded(), KeptInFp32(())).run(
                [Batch("text", ["a prompt"], {}, str, call=encode) for encode in calls],
                lambda request: request.source.read(file, request.rows),
            )
        if error := next(filter(None, errors), None):
            raise error
        if not all(
            bool((part.abs() <= FP16.max).all()) for text in texts.values() for part in text if part is not None
        ):
            raise CannotProbe(f"the output of {name} does not fit fp16")
        return [texts[number] for number in range(len(calls))]


def for_stable_diffusion(encoders: TextEncoders) -> list[TextEmbedding]:
    return [TextEmbedding(text.tokens) for text in encoders.encode("text_encoder", _for_clip)]


def for_sdxl(encoders: TextEncoders) -> list[TextEmbedding]:
    """The refiner has only the second encoder."""
    names = ["text_encoder", "text_encoder_2"] if encoders.has("text_encoder") else ["text_encoder_2"]
    outputs = zip(*(encoders.encode(name, _for_clip, -2) for name in names), strict=True)
    return [TextEmbedding(torch.cat([part.tokens for part in parts], -1), parts[-1].pooled) for parts in outputs]


def for_flux(encoders: TextEncoders) -> list[TextEmbedding]:
    outputs = zip(encoders.encode("text_encoder", _for_clip), encoders.encode("text_encoder_2", _for_t5), strict=True)
    return [TextEmbedding(t5.tokens, clip.pooled) for clip, t5 in outputs]


def for_sd3(width: int, encoders: TextEncoders) -> list[TextEmbedding]:
    """The pipeline can run without T5, and then puts zeros in its place."""
    clips = [encoders.encode(name, _for_clip, -2) for name in ("text_encoder", "text_encoder_2")]
    if encoders.has("text_encoder_3"):
        t5s = encoders.encode("text_encoder_3", _for_t5)
    else:
        t5s = [TextEmbedding(torch.zeros(_PADDED_TOKENS, width))] * len(encoders.prompts)
    texts = []
    for first, second, t5 in zip(*clips, t5s, strict=True):
        clip = torch.cat([first.tokens, second.tokens], -1)
        tokens = torch.cat([pad(clip, (0, t5.tokens.shape[-1] - clip.shape[-1])), t5.tokens])
        texts.append(
            TextEmbedding(tokens, torch.cat([text.pooled for text in (first, second) if text.pooled is not None]))
        )
    return texts


def for_z_image(encoders: TextEncoders) -> list[TextEmbedding]:
    return encoders.encode("text_encoder", _as_chat, -2)


def for_qwen_image(encoders: TextEncoders) -> list[TextEmbedding]:
    return encoders.encode("text_encoder", _as_qwen_request, -1)


def for_wan(encoders: TextEncoders) -> list[TextEmbedding]:
    texts = encoders.encode("text_encoder", _unpadded)
    return [TextEmbedding(pad(text.tokens, (0, 0, 0, max(_PADDED_TOKENS - len(text.tokens), 0)))) for text in texts]
