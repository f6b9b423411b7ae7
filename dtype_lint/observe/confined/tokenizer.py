"""Runs a tokenizer.json, through either API of the tokenizers library."""

from typing import Any

import tokenizers

_LIBRARY: Any = tokenizers
_IS_COMPILED = hasattr(tokenizers, "CompiledTokenizer")  # from version 1.0


class TokenizerJob:
    def load(self, definition: bytes, added: list[str]) -> None:
        """transformers adds the tokens that only the other files name, so `added` is added here too."""
        editable = _LIBRARY.Tokenizer.from_str(definition.decode())
        if _IS_COMPILED:
            editable.truncation = editable.padding = None
        else:
            editable.no_padding()
        self._tokenizer = editable.compile() if _IS_COMPILED else editable
        known = {token.content for token in self._tokenizer.get_added_tokens_decoder().values()}
        if missing := [token for token in added if token not in known]:
            editable.add_special_tokens(missing)
            self._tokenizer = editable.compile() if _IS_COMPILED else editable

    def encode(self, texts: list[str], framed: bool, most: int) -> tuple[list[int], list[int]]:
        if _IS_COMPILED:
            given = texts if len(texts) > 1 else texts[0]
            encoding = self._tokenizer.encode(given, add_special_tokens=framed, truncation=_LIBRARY.Truncation(most))
        else:
            self._tokenizer.enable_truncation(most)
            encoding = self._tokenizer.encode(*texts, add_special_tokens=framed)
        return encoding.ids[:most], encoding.type_ids[:most]

    def decode(self, ids: list[int], most: int) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=False)[:most])

    def spell(self, ids: list[int], most: int) -> list[str]:
        return [self.decode([token], most) or (self._tokenizer.id_to_token(token) or "")[:most] for token in ids]

    def id_of(self, token: str) -> Any:
        return self._tokenizer.token_to_id(token)


job = TokenizerJob()
