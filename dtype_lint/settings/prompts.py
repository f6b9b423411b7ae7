"""The user's own prompts, read and validated before any weight is."""

import json
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from dtype_lint.errors import UsageError
from dtype_lint.observe.chat import Chat, Message
from dtype_lint.observe.inputs import Prompt, TextPair
from dtype_lint.util.files import read_text

_PROMPT_KEYS = ("prompt", "text", "content", "messages", "conversations")
_DOCUMENT_KEYS = ("document", "passage", "documents")
# ShareGPT's names for the roles.
_ROLES = {"human": "user", "gpt": "assistant"}
_MAX_DEPTH = 100
_FORMS = (
    "a text; a list of a query and a document; a list of messages; or an object with "
    f"{', '.join(_PROMPT_KEYS)}, or with query and document"
)


def labelled_prompts(prompts: list[str], files: list[Path]) -> dict[str, Prompt]:
    """The prompts of --prompt and --prompts, by the label that reports give them."""
    if not all(prompt.strip() for prompt in prompts):
        raise UsageError("--prompt is empty")
    labelled: dict[str, Prompt] = {f"your --prompt number {number}": text for number, text in enumerate(prompts, 1)}
    for path in files:
        for number, entry in enumerate(_read_entries(path), 1):
            label = f"prompt {number} of {path}"
            for place, prompt in enumerate(entry, 1):
                labelled[f"document {place} of {label}" if len(entry) > 1 else label] = prompt
    return labelled


def _read_entries(path: Path) -> list[list[Prompt]]:
    """One prompt to a line; or, by the file's ending, a JSON list or JSON Lines. A query can have several documents."""
    text = read_text(path).replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        raise UsageError(f"{path}: holds NUL bytes; save the file as UTF-8 text")
    lines = {f"{path}: line {number}": line for number, line in enumerate(text.split("\n"), 1) if line.strip()}
    entries: dict[str, Any]
    if path.suffix.lower() == ".json" and lines:
        listed = _parse_json(text, f"{path}", "A file with one entry to a line must end in .jsonl")
        listed = listed if isinstance(listed, list) else [listed]
        entries = {f"{path}: entry {number}": entry for number, entry in enumerate(listed, 1)}
    elif path.suffix.lower() in (".jsonl", ".ndjson"):
        entries = {
            where: _parse_json(line, where, "A list over several lines must be in a .json file")
            for where, line in lines.items()
        }
    else:
        entries = {where: line.strip() for where, line in lines.items()}
    if not entries:
        raise UsageError(f"{path}: holds no prompts")
    return [_prompts_of(entry, where) for where, entry in entries.items()]


def _parse_json(text: str, where: str, hint: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as cause:
        raise UsageError(f"{where}: not valid JSON: {cause}. {hint}") from None


def _prompts_of(entry: Any, where: str) -> list[Prompt]:
    fields = entry if isinstance(entry, dict) else {}
    # A table that was saved as JSON has null in the columns that a row does not use.
    given = _first(fields, _PROMPT_KEYS) if fields else entry
    match given, fields.get("query"), _first(fields, _DOCUMENT_KEYS):
        case str(text), _, _ if text.strip():
            return [text]
        case [str(query), str(document)], _, _:
            return [TextPair(query, document)]
        case [dict(), *_], _, _:
            return [_chat(given, fields, where)]
        case None, str(query), str(document):
            return [TextPair(query, document)]
        case None, str(query), [_, *_] as documents if all(isinstance(document, str) for document in documents):
            return [TextPair(query, document) for document in documents]
    raise UsageError(f"{where}: {'the text is empty' if isinstance(given, str) else f'expected {_FORMS}'}")


def _first(fields: dict[str, Any], keys: tuple[str, ...]) -> Any:
    return next((fields[key] for key in keys if fields.get(key) is not None), None)


def _chat(turns: list[Any], fields: dict[str, Any], where: str) -> Chat:
    if _is_too_deep([turns, fields]):
        raise UsageError(f"{where}: nested more than {_MAX_DEPTH} levels deep")
    for key in ("tools", "documents"):
        if not isinstance(fields.get(key), list | None):
            raise UsageError(f"{where}: {key} must be a list")
    messages = [_message(turn, f"{where}: message {number}") for number, turn in enumerate(turns, 1)]
    return Chat(messages, fields.get("tools"), fields.get("documents"))


def _is_too_deep(level: list[Any]) -> bool:
    for _ in range(_MAX_DEPTH):
        nested = (value.values() if isinstance(value, dict) else value for value in level)
        level = [value for values in nested for value in values if isinstance(value, dict | list)]
    return bool(level)


def _message(turn: Any, where: str) -> Message:
    """One turn of a chat, in the form in which engines pass it to a chat template."""
    match turn:
        case {"from": str(speaker), "value": str(content)}:
            role = _role(speaker, where)
            return {"role": _ROLES.get(role, role), "content": content}
        case {"role": str()} if turn.get("content") is not None or turn.get("tool_calls"):
            message = {key: value for key, value in turn.items() if value is not None}
            message["role"] = _role(turn["role"], where)
        case _:
            raise UsageError(f"{where}: expected an object with role and content")
    calls = message.get("tool_calls")
    for call in calls if isinstance(calls, list) else ():
        # OpenAI's API writes the arguments as a JSON text, and templates take an object.
        with suppress(LookupError, TypeError, ValueError, RecursionError):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return message | {"content": "\n".join(_text_parts(message.get("content", ""), where))}


def _role(text: str, where: str) -> str:
    """Some templates leave out a message whose role they do not know, such as "User"."""
    if role := unicodedata.normalize("NFKC", text).strip().rstrip(".").lower():
        return role
    raise UsageError(f"{where}: its role is empty")


def _text_parts(content: Any, where: str) -> Iterator[str]:
    for part in content if isinstance(content, list) else [content]:
        match part:
            case str(text) | {"text": str(text)}:
                yield text
            case {"type": str(kind)}:
                raise UsageError(f"{where}: has a part of type {kind!r}, but only text can be run; see --image")
            case _:
                raise UsageError(f"{where}: its content must be a text, or a list of parts with text")
