"""Runs a tokenizer that has no tokenizer.json, through transformers. It has the methods of tokenizer.py."""

import sys
from typing import Any

# transformers would import torch, which takes seconds and is not needed.
sys.modules["torch"] = None  # type: ignore[assignment]

from transformers import AutoTokenizer  # noqa: E402


class OlderTokenizerJob:
    def load(self, folder: str) -> dict[str, Any]:
        """Returns the settings, which the tokenizer's class fills in where the files leave them out."""
        self._tokenizer: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
        self._tokenizer.truncation_side = "right"
        tokens = {role: str(token) for role, token in self._tokenizer.special_tokens_map.items()}
        return tokens | {key: getattr(self._tokenizer, key) for key in ("model_max_length", "padding_side")}

    def encode(self, texts: list[str], framed: bool, most: int) -> tuple[list[int], list[int]]:
        encoding = self._tokenizer(*texts, add_special_tokens=framed, truncation=True, max_length=most)
        return encoding["input_ids"][:most], encoding.get("token_type_ids", [])[:most]

    def decode(self, ids: list[int], most: int) -> str:
        return str(self._tokenizer.decode(ids)[:most])

    def spell(self, ids: list[int], most: int) -> list[str]:
        name_of = self._tokenizer.convert_ids_to_tokens
        return [self.decode([token], most) or str(name_of(token) or "")[:most] for token in ids]

    def id_of(self, token: str) -> Any:
        return self._tokenizer.convert_tokens_to_ids(token)


job = OlderTokenizerJob()
