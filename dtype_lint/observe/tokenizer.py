"""A checkpoint's tokenizer, run within limits of time and memory."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from dtype_lint.checkpoint.vocabulary import Vocabulary
from dtype_lint.observe.confined import Confined, Refused, ResourceLimits

LIMITS = ResourceLimits(seconds=10, mebibytes=2048)
# transformers converts the older files first.
_OLDER_LIMITS = LIMITS._replace(seconds=60)
_MAX_TOKENS = 8192
# No text averages more characters per token than this, so a huge text can be cut before it is tokenized.
_CHARACTERS_PER_TOKEN = 32
_MAX_SPELLING = 200
# The library cannot cut a text to less than the tokens that frame it.
_SHORTEST_CUT = 8


class NoTokenizer(Exception):
    """The message says why."""


class Encoding(NamedTuple):
    ids: tuple[int, ...]
    # For a pair of texts, the type of each token, which says which of them it is from.
    segments: tuple[int, ...]
    is_cut: bool


class Tokenizer:
    def __init__(self, vocabulary: Vocabulary, older_files: Path | None = None) -> None:
        """Without a tokenizer.json, it takes vocab.txt and the like from `older_files`, which needs transformers."""
        self.settings = vocabulary.settings
        if vocabulary.definition:
            self._name, self._job = "tokenizer.json", Confined("tokenizer", LIMITS)
            added = sorted(vocabulary.added, key=vocabulary.added.__getitem__)
            self._call("load", vocabulary.definition, [*added, *special_tokens(self.settings).values()])
        elif older_files:
            self._name, self._job = "the tokenizer", Confined("older_tokenizer", _OLDER_LIMITS)
            self.settings = self.settings | self._call("load", str(older_files))
        else:
            raise NoTokenizer(vocabulary.problem or "there is no tokenizer.json")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._job.close()

    def encode(self, text: str, *, framed: bool = True) -> list[int]:
        """`framed` adds the tokens that the model expects around a text, such as BOS."""
        return list(self.encode_within(_MAX_TOKENS, text, framed=framed).ids)

    def encode_within(self, most: int, *texts: str, framed: bool = True) -> Encoding:
        """One text or a pair. What is too long is cut at its end, and keeps the tokens that frame it."""
        room = max(most, _SHORTEST_CUT)
        # The round trip through bytes replaces a lone surrogate, such as half of an emoji, which tokenizers refuse.
        starts = [text[: room * _CHARACTERS_PER_TOKEN].encode(errors="replace").decode() for text in texts]
        ids, segments = self._call("encode", starts, framed, room + 1)
        is_cut = len(ids) > most or max(map(len, texts)) > room * _CHARACTERS_PER_TOKEN
        if len(ids) > room:
            ids, segments = self._call("encode", starts, framed, room)
        return Encoding(tuple(ids[:most]), tuple(segments[:most]) if len(texts) > 1 else (), is_cut)

    def decode(self, ids: Sequence[int], *, strict: bool = False) -> str:
        """A failure gives an empty text, or raises if `strict` is set."""
        try:
            return str(self._call("decode", list(map(int, ids)), _MAX_SPELLING * len(ids)))
        except NoTokenizer:
            if strict:
                raise
            return ""

    def spellings(self, ids: Collection[int]) -> dict[int, str]:
        """A token that only marks the start of a word decodes to nothing, so its own name is given."""
        try:
            return dict(zip(ids, self._call("spell", list(map(int, ids)), _MAX_SPELLING), strict=True))
        except NoTokenizer:
            return {}

    def spell(self, token: int) -> str:
        return self.spellings([token]).get(token, "")

    def special_id(self, role: str) -> int | None:
        """The id of the token with this role, such as `pad_token`."""
        token = special_tokens(self.settings).get(role)
        return self._call("id_of", token) if token else None

    def _call(self, method: str, *arguments: object) -> Any:
        try:
            return self._job.call(method, *arguments)
        except Refused as refusal:
            raise NoTokenizer(f"{self._name} cannot be used: {refusal}") from None


def special_tokens(settings: dict[str, Any]) -> dict[str, str]:
    """By role, such as `bos_token` or `image_token`, from the settings of a tokenizer."""
    extra = settings.get("extra_special_tokens")
    named = {role: token for role, token in settings.items() if role.endswith("_token")}
    named |= extra if isinstance(extra, dict) else {}
    texts = {role: token.get("content") if isinstance(token, dict) else token for role, token in named.items()}
    return {role: text for role, text in texts.items() if isinstance(text, str)}
