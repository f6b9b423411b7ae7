"""Turning the built-in texts and the user's prompts into a model's tokens."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import torch

from dtype_lint.observe.inputs import Sample
from dtype_lint.probe import samples
from dtype_lint.probe.failures import reason_to_skip
from dtype_lint.probe.processors import Processors
from dtype_lint.probe.request import ProbeRequest
from dtype_lint.probe.result import CannotProbe, ProbeResult
from dtype_lint.util.text import some

# Each input's label, and the arguments of the model for it.
Encoded = Iterator[tuple[str, Mapping[str, Any]]]

_MAX_PROMPT_TOKENS = 4096
_LENGTH_KEYS = ("max_position_embeddings", "max_target_positions")
_PLACEHOLDER_KEYS = [f"{kind}_token_{end}" for kind in ("image", "video", "audio") for end in ("id", "index")]


class TextInputs:
    def __init__(self, config: Any, processors: Processors, request: ProbeRequest, result: ProbeResult) -> None:
        self._config = config
        self._text_config = config.get_text_config()
        self._processors = processors
        self._request = request
        self._result = result
        # RoBERTa's positions start after its padding index.
        limits = (getattr(self._text_config, key, None) for key in _LENGTH_KEYS)
        self.max_tokens = min(
            [_MAX_PROMPT_TOKENS, *(limit - 2 for limit in limits if isinstance(limit, int) and limit > 2)]
        )

    def placeholder(self, kind: str) -> int | None:
        ids = (getattr(self._config, key, None) for key in _PLACEHOLDER_KEYS if key.startswith(kind))
        return next((token for token in ids if isinstance(token, int)), None)

    @cached_property
    def vocabulary(self) -> int:
        return int(self._text_config.vocab_size)

    @cached_property
    def _tokenizer(self) -> Any:
        try:
            tokenizer = self._processors.tokenizer
            if max(tokenizer(next(iter(samples.TEXTS.values())))["input_ids"]) >= self.vocabulary:
                raise CannotProbe("the tokenizer has more tokens than the model")
        except Exception as error:
            self._result.remarks.append(
                f"The probe used token ids in place of text, so its evidence is weaker: {reason_to_skip(error)}."
            )
            return None
        return tokenizer

    def spell(self, token: int) -> str:
        tokenizer = self.__dict__.get("_tokenizer")
        return repr(tokenizer.decode([token]) or tokenizer.convert_ids_to_tokens(token)) if tokenizer else f"id {token}"

    def tokens(self, text: str, most: int = _MAX_PROMPT_TOKENS, *, special: bool = True) -> list[int]:
        most = min(most, self.max_tokens)
        if self._tokenizer is None:
            return self.plain([byte % self.vocabulary for byte in text.encode(errors="replace")[:most]])
        ids: list[int] = self._tokenizer(text, truncation=True, max_length=most, add_special_tokens=special)[
            "input_ids"
        ]
        return ids

    def plain(self, ids: list[int]) -> list[int]:
        """Replaces the placeholder tokens for images and sounds, which fail when no image or sound comes with them."""
        reserved = {getattr(self._config, key, None) for key in _PLACEHOLDER_KEYS}
        spare = next(token for token in range(self.vocabulary) if token not in reserved)
        return [spare if token in reserved else token for token in ids]

    def built_in(self) -> Encoded:
        if self._tokenizer is None:
            drawn = samples.token_ids(self.vocabulary, min(samples.TEXT_TOKENS, self.max_tokens))
            rows = {label: self.plain(ids) for label, ids in drawn.items()}
        else:
            rows = {label: self.tokens(text, samples.TEXT_TOKENS) for label, text in samples.TEXTS.items()}
            rows |= self._chat()
        return ((label, {"input_ids": torch.tensor([ids])}) for label, ids in rows.items() if ids)

    def shared(self, given: Sequence[Sample]) -> Encoded:
        for sample in given:
            if max(sample.ids) < self.vocabulary:
                yield sample.label, {"input_ids": torch.tensor([self.plain(list(sample.ids[: self.max_tokens]))])}

    def prompts(self) -> Encoded:
        """In order of length, so that those that can share a batch fall in the same wave."""
        prompts = self._request.prompts
        lengths = {label: len(self.tokens(prompt)) for label, prompt in prompts.items()}
        if cut := [label for label, length in lengths.items() if length == self.max_tokens]:
            self._result.remarks.append(f"The probe ran only the first {self.max_tokens:,} tokens of {some(cut)}.")
        for label in sorted(prompts, key=lengths.__getitem__):
            if lengths[label]:
                yield label, {"input_ids": torch.tensor([self.tokens(prompts[label])])}

    def _chat(self) -> dict[str, list[int]]:
        if not self._tokenizer.chat_template:
            return {}
        try:
            text = self._tokenizer.apply_chat_template(samples.CHAT, tokenize=False, add_generation_prompt=True)
        except Exception as error:
            self._result.remarks.append(f"The chat template was not probed: {reason_to_skip(error)}.")
            return {}
        return {samples.CHAT_LABEL: self.tokens(text, 512, special=False)}
