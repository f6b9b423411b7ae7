"""A checkpoint's tokenizer.json, through either API of the tokenizers library."""

from collections.abc import Sequence
from typing import Any

from dtype_lint.checkpoint.vocabulary import Vocabulary


class NoTokenizer(Exception):
    """The message says why."""


class Tokenizer:
    def __init__(self, vocabulary: Vocabulary) -> None:
        if not vocabulary.definition:
            raise NoTokenizer(vocabulary.problem or "there is no tokenizer.json")
        self._vocabulary = vocabulary
        self._tokenizer: Any = _guarded(_load, vocabulary.definition)

    def encode(self, text: str, *, framed: bool = True) -> list[int]:
        """`framed` adds the tokens that the model expects around a text, such as BOS."""
        text = text.encode(errors="replace").decode()  # half of a surrogate pair, as a cut emoji leaves
        ids = list(_guarded(self._tokenizer.encode, text, add_special_tokens=framed).ids)
        # transformers lets this setting override tokenizer.json.
        start = self._vocabulary.added.get(self._vocabulary.special_token("bos_token") or "")
        if framed and start is not None and self._vocabulary.settings.get("add_bos_token") and ids[:1] != [start]:
            return [start, *ids]
        return ids

    def decode(self, ids: Sequence[int]) -> str:
        try:
            return str(_guarded(self._tokenizer.decode, list(ids), skip_special_tokens=False))
        except NoTokenizer:
            return ""

    def spell(self, token: int) -> str:
        """A token that only marks the start of a word decodes to nothing, so its own name is given."""
        return self.decode([token]) or self._tokenizer.id_to_token(token) or ""


def _load(definition: bytes) -> Any:
    import tokenizers

    tokenizer: Any = tokenizers.Tokenizer.from_str(definition.decode())
    if hasattr(tokenizer, "compile"):  # from version 1.0
        tokenizer.truncation = tokenizer.padding = None
        return tokenizer.compile()
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def _guarded(call: Any, *arguments: Any, **options: Any) -> Any:
    try:
        return call(*arguments, **options)
    except (KeyboardInterrupt, MemoryError):
        raise
    except BaseException as error:  # a panic in the library's Rust is not an Exception
        raise NoTokenizer(f"tokenizer.json cannot be used: {str(error)[:200]}") from None
