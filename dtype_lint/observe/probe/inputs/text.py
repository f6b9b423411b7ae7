"""Turning the built-in texts and the user's prompts into a model's tokens."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import torch

from dtype_lint.flow.rows import Sample
from dtype_lint.observe.chat import TemplateError
from dtype_lint.observe.inputs import CHAT, CHAT_LABEL, TEXTS, Prompt, Samples, encode_prompt, encode_prompts
from dtype_lint.observe.observation import Observation
from dtype_lint.observe.probe.failures import CannotProbe
from dtype_lint.observe.probe.inputs import built_in
from dtype_lint.observe.probe.inputs.processors import CombinedProcessor, Processors
from dtype_lint.observe.probe.request import ProbeRequest
from dtype_lint.observe.tokenizer import NoTokenizer, Tokenizer
from dtype_lint.results.findings import Skipped

# Each input's label, and the arguments of the model for it.
Encoded = Iterator[tuple[str, Mapping[str, Any]]]

_MAX_PROMPT_TOKENS = 4096
_MAX_CHAT_TOKENS = 512
_LENGTH_KEYS = ("max_position_embeddings", "max_target_positions")
_PLACEHOLDER_KEYS = [f"{kind}_token_{end}" for kind in ("image", "video", "audio") for end in ("id", "index")]


class TextInputs:
    def __init__(self, config: Any, processors: Processors, request: ProbeRequest, observation: Observation) -> None:
        self._config = config
        self._text_config = config.get_text_config()
        self._processors = processors
        self._request = request
        self._observation = observation
        self._spellings: dict[int, str] = {}
        self._tokenizer_problem = ""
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
    def _tokenizer(self) -> Tokenizer | None:
        try:
            tokenizer = self._processors.tokenizer
            if max(tokenizer.encode(next(iter(TEXTS.values()))), default=0) >= self.vocabulary:
                raise NoTokenizer("the tokenizer has more tokens than the model")
        except NoTokenizer as problem:
            self._tokenizer_problem = str(problem)
            self._observation.remarks.append(
                f"The probe used token ids in place of text, so its evidence is weaker: {problem}."
            )
            return None
        return tokenizer

    @property
    def has_used_ids(self) -> bool:
        return bool(self._tokenizer_problem)

    def combined(self) -> CombinedProcessor:
        """Refused if the tokenizer failed: the processor would load it again, and fail more slowly."""
        if self._tokenizer is None:
            raise CannotProbe(self._tokenizer_problem)
        return self._processors.combined

    def learn_spellings(self, ids: Iterable[int]) -> None:
        """The forward pass spells tokens from several threads, so they are looked up before it."""
        if tokenizer := self.__dict__.get("_tokenizer"):
            self._spellings |= tokenizer.spellings(set(ids).difference(self._spellings))

    def spell(self, token: int) -> str:
        return Samples(spellings=self._spellings).spell(token)

    def tokens(self, prompt: Prompt, most: int = _MAX_PROMPT_TOKENS) -> list[int]:
        most = min(most, self.max_tokens)
        if self._tokenizer is None:
            return self.plain([byte % self.vocabulary for byte in str(prompt).encode(errors="replace")[:most]])
        try:
            return list(encode_prompt(prompt, most, self._tokenizer, self._processors.template).ids)
        except (NoTokenizer, TemplateError) as problem:
            raise CannotProbe(str(problem)) from None

    def plain(self, ids: list[int]) -> list[int]:
        """Replaces the placeholder tokens for images and sounds, which fail when no image or sound comes with them."""
        reserved = {getattr(self._config, key, None) for key in _PLACEHOLDER_KEYS}
        spare = next(token for token in range(self.vocabulary) if token not in reserved)
        return [spare if token in reserved else token for token in ids]

    def arguments(self, sample: Sample) -> dict[str, torch.Tensor]:
        arguments = {"input_ids": torch.tensor([self.plain(list(sample.ids))])}
        # Other models take an argument of this name for other purposes.
        if sample.segments and (getattr(self._text_config, "type_vocab_size", None) or 0) > 1:
            arguments["token_type_ids"] = torch.tensor([sample.segments])
        return arguments

    def built_in(self) -> Encoded:
        if self._tokenizer is None:
            drawn = built_in.token_ids(self.vocabulary, min(built_in.TEXT_TOKENS, self.max_tokens))
            rows = {label: self.plain(ids) for label, ids in drawn.items()}
        else:
            rows = {label: self.tokens(text, built_in.TEXT_TOKENS) for label, text in TEXTS.items()} | self._chat()
        return ((label, {"input_ids": torch.tensor([ids])}) for label, ids in rows.items() if ids)

    def shared(self, given: Sequence[Sample]) -> Encoded:
        for sample in given:
            if max(sample.ids) < self.vocabulary:
                yield sample.label, self.arguments(sample.cut(self.max_tokens))

    def prompts(self) -> Encoded:
        """In order of length, so that those that can share a batch fall in the same wave."""
        prompts, tokenizer = self._request.prompts, self._tokenizer
        if tokenizer is None:
            made = Samples(prompts=[Sample(label, tuple(self.tokens(prompt))) for label, prompt in prompts.items()])
            # The prompts' bytes stand in for tokens. They can find an overflow, but cannot rule one out.
            made.prompts_problem = self._tokenizer_problem if prompts else None
        else:
            made = encode_prompts(prompts, tokenizer, self._processors.template, self.vocabulary, self.max_tokens)
        self._observation.remarks += made.remarks
        if made.prompts_problem:
            self._observation.skipped.append(Skipped("your prompts", f"not all were run: {made.prompts_problem}"))
        for sample in sorted(made.prompts, key=lambda sample: len(sample.ids)):
            yield sample.label, self.arguments(sample)

    def _chat(self) -> dict[str, list[int]]:
        try:
            return {CHAT_LABEL: self.tokens(CHAT, _MAX_CHAT_TOKENS)} if self._processors.has_template else {}
        except CannotProbe as problem:
            self._observation.remarks.append(f"The chat template was not probed: {problem}.")
            return {}
