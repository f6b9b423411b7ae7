"""Comparing a tokenizer and its chat templates with the reference's, by what they do with the same texts."""

import posixpath
import re
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from dtype_lint.checkpoint.folder import Folder
from dtype_lint.checkpoint.vocabulary import Vocabulary
from dtype_lint.knowledge.model_files import model_files
from dtype_lint.knowledge.reference_names import reference_names
from dtype_lint.observe.chat import Chat, ChatTemplate, TemplateError, TemplatePastLimit
from dtype_lint.observe.inputs import CHAT, PARAGRAPH, TEXTS
from dtype_lint.observe.tokenizer import NoTokenizer, Tokenizer, special_tokens
from dtype_lint.reference.files.folder_pair import FolderPair
from dtype_lint.reference.files.settings import changed_keys

_RULE = "tokenizer-differs"
_DEFINITION, _SETTINGS, _TEMPLATE = "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"
# Exporters often set a padding token, which changes no result.
_ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "cls_token", "mask_token")
_QUESTION = {"role": "user", "content": "What is the weather in Oslo?"}
_TOOL = {
    "name": "weather",
    "description": "The weather in a city.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string", "description": "Its name."}}},
}
_CHATS = {
    "one question": Chat([_QUESTION]),
    "a system message": Chat([{"role": "system", "content": "Answer briefly."}, _QUESTION]),
    "a finished answer": Chat([_QUESTION, {"role": "assistant", "content": "It is raining."}]),
    "several turns": CHAT,
    "a tool": Chat([_QUESTION], tools=[{"type": "function", "function": _TOOL}]),
    "an image": Chat([_QUESTION, *CHAT.messages[1:2], {"role": "user", "content": [{"type": "image"}]}]),
}
# How much of two texts is shown, before and after the place where they part.
_BEFORE, _AFTER = 15, 45
_TOKENS_SHOWN = 6


class _TokenizerModel(msgspec.Struct):
    vocab: dict[str, int] | list[tuple[str, Any]] = {}
    merges: list[str | tuple[str, str]] = []


class _TokenizerFile(msgspec.Struct):
    model: _TokenizerModel


def compare_tokenizers(folders: FolderPair, ours: Vocabulary, theirs: Vocabulary) -> None:
    if problem := ours.problem or theirs.problem:
        folders.skip(_DEFINITION, problem if ours.problem else f"the reference's {problem}")
    elif theirs.has_files and not ours.has_files:
        folders.report_lost(_RULE, "lost", next(iter(_vocabulary_files(folders.theirs)), _SETTINGS))
    elif ours.has_files and not theirs.has_files:
        folders.skip(_DEFINITION, "the reference has no tokenizer")
    else:
        _compare_settings(folders, ours, theirs)
        _compare_vocabularies(folders, ours, theirs)
        with folders.unless_damaged():
            _compare_templates(folders, ours, theirs)


def _vocabulary_files(folder: Folder) -> list[str]:
    names = [name for name in folder.names() if re.fullmatch(f"{model_files().vocabularies}|merges\\.txt", name)]
    return sorted(names, key=lambda name: (name != _DEFINITION, name))


def _compare_settings(folders: FolderPair, ours: Vocabulary, theirs: Vocabulary) -> None:
    our_tokens, their_tokens = special_tokens(ours.settings), special_tokens(theirs.settings)
    for role in _ROLES:
        if role not in their_tokens:
            continue
        # A tokenizer's class has defaults for most roles. Engines stop at the end token, so that must be stated.
        if our_tokens.get(role) != their_tokens[role] and (role in our_tokens or role == "eos_token"):
            folders.report(_RULE, "setting", _SETTINGS, role, our_tokens.get(role), their_tokens[role])
    defaults = reference_names().tokenizer_settings
    our_values, their_values = (
        {key: side.settings.get(key, defaults[key]) for key in defaults} for side in (ours, theirs)
    )
    for key in changed_keys(our_values, their_values):
        folders.report(_RULE, "setting", _SETTINGS, key, our_values[key], their_values[key])
    classes = [side.settings.get("tokenizer_class") for side in (ours, theirs)]
    if all(isinstance(name, str) for name in classes):
        stems = [str(name).removesuffix("Fast") for name in classes]
        our_class, their_class = (reference_names().same_tokenizers.get(stem, stem) for stem in stems)
        if our_class not in (their_class, *reference_names().plain_tokenizers):
            folders.report(_RULE, "class", _SETTINGS, "tokenizer_class", *classes)


def _compare_vocabularies(folders: FolderPair, ours: Vocabulary, theirs: Vocabulary) -> None:
    if not (ours.definition and theirs.definition):
        our_files, their_files = (
            {name: _content(folder, name) for name in _vocabulary_files(folder)} for folder in folders
        )
        if our_files != their_files:
            side = "the reference" if ours.definition else "this checkpoint"
            folders.skip(_DEFINITION, f"their files differ, and {side} has no tokenizer.json to run")
        else:
            _compare_ids(folders, ours.added, theirs.added, "added_tokens.json")
    elif (ours.definition, ours.added) != (theirs.definition, theirs.added):
        try:
            (our_ids, our_merges), (their_ids, their_merges) = _tables(ours), _tables(theirs)
            if _compare_ids(folders, our_ids, their_ids, _DEFINITION):
                with Tokenizer(ours) as our_tokenizer, Tokenizer(theirs) as their_tokenizer:
                    with folders.with_digest_of(ours.definition):
                        is_alike = _compare_texts(folders, our_tokenizer, their_tokenizer)
                    _compare_frames(folders, our_tokenizer, their_tokenizer)
                if is_alike and (changed := len(our_merges ^ their_merges)):
                    folders.report(_RULE, "merges", _DEFINITION, "merges", len(our_merges), len(their_merges), changed)
        except (NoTokenizer, msgspec.ValidationError) as problem:
            folders.skip(_DEFINITION, str(problem))


def _content(folder: Folder, name: str) -> object:
    """The content, less what saving it again can change: the order of keys, white space and the merges' header."""
    if name.endswith(".json"):
        return folder.json(name, dict)
    content = folder.read(name)
    return (
        [line for line in content.splitlines() if not line.startswith(b"#version")]
        if name.endswith(".txt")
        else content
    )


def _tables(vocabulary: Vocabulary) -> tuple[dict[str, int], set[int]]:
    """The id of each token, and a hash of each merge, which newer versions write as a pair."""
    model = msgspec.json.decode(vocabulary.definition, type=_TokenizerFile).model
    ids = model.vocab if isinstance(model.vocab, dict) else {entry[0]: id for id, entry in enumerate(model.vocab)}
    return ids | vocabulary.added, {
        hash(merge if isinstance(merge, str) else " ".join(merge)) for merge in model.merges
    }


def _compare_ids(folders: FolderPair, ours: dict[str, int], theirs: dict[str, int], file: str) -> bool:
    """Whether every token of the reference has kept its id."""
    moved = [token for token, id in theirs.items() if ours.get(token) != id]
    if moved:
        folders.report(_RULE, "ids", file, repr(moved[0][:60]), ours.get(moved[0]), theirs[moved[0]], len(moved))
    return not moved


def _compare_texts(folders: FolderPair, ours: Tokenizer, theirs: Tokenizer) -> bool:
    """Whether both cut each text into the same tokens, and give the same text back."""
    # Versions of transformers build a class's rules for white space in different ways.
    texts = {label: " ".join(text.split()) for label, text in TEXTS.items()}
    for label, text in {"the built-in paragraph": PARAGRAPH, **texts}.items():
        our_ids, their_ids = ours.encode(text, framed=False), theirs.encode(text, framed=False)
        if our_ids != their_ids:
            start = max(_shared_start(our_ids, their_ids) - 1, 0)
            shown = slice(start, start + _TOKENS_SHOWN)
            our_tokens, their_tokens = _spelled(ours, our_ids[shown]), _spelled(theirs, their_ids[shown])
            folders.report(_RULE, "encodes", _DEFINITION, label, our_tokens, their_tokens)
            return False
        our_text, their_text = ours.decode(our_ids).strip(), theirs.decode(their_ids).strip()
        if our_text != their_text:
            folders.report(_RULE, "decodes", _DEFINITION, label, *_where_they_part(our_text, their_text))
            return False
    return True


def _compare_frames(folders: FolderPair, ours: Tokenizer, theirs: Tokenizer) -> None:
    """The tokens that are put around a text, and around a pair."""
    (our_frame, our_older), (their_frame, their_older) = _frames(ours), _frames(theirs)
    if our_frame not in (their_frame, their_older) and our_older != their_older:
        our_tokens, their_tokens = _spelled(ours, our_frame), _spelled(theirs, their_frame)
        folders.report(_RULE, "frame", _DEFINITION, "the tokens around a text", our_tokens, their_tokens)
    elif our_frame == their_frame and theirs.special_id("sep_token") is not None:
        our_pair, their_pair = (side.encode_within(16, "a", "b") for side in (ours, theirs))
        if our_pair != their_pair:
            folders.report(_RULE, "frame", _DEFINITION, "the tokens and types of a pair", our_pair[:2], their_pair[:2])


def _frames(tokenizer: Tokenizer) -> tuple[list[int], list[int]]:
    """The tokens around an empty text: by tokenizer.json alone, and with add_bos_token, which transformers 4 obeys."""
    frame, start = tokenizer.encode(""), tokenizer.special_id("bos_token")
    adds_start = start is not None and tokenizer.settings.get("add_bos_token") and frame[:1] != [start]
    return frame, [start, *frame] if start is not None and adds_start else frame


def _compare_templates(folders: FolderPair, ours: Vocabulary, theirs: Vocabulary) -> None:
    our_templates, their_templates = _templates(folders.ours, ours), _templates(folders.theirs, theirs)
    # A processor can have a template of its own, which replaces the tokenizer's when both are saved again.
    if our_templates.get("default", "") == folders.theirs.json("chat_template.json", dict).get("chat_template"):
        their_templates.pop("default", None)
    for name, their_template in their_templates.items():
        file = _TEMPLATE if name == "default" else f"additional_chat_templates/{name}.jinja"
        if name not in our_templates:
            folders.report_lost(_RULE, "template-lost", file)
        elif our_templates[name] != their_template:
            # Both get the same special tokens, which are compared by themselves.
            with (
                ChatTemplate(theirs, our_templates[name]) as first,
                ChatTemplate(theirs, their_template) as second,
                folders.with_digest_of(our_templates[name].encode(errors="replace")),
            ):
                stored_in = file if file in folders.ours else _SETTINGS
                try:
                    _compare_chats(folders, stored_in, first, second)
                except TemplatePastLimit as problem:
                    folders.skip(stored_in, f"one of the two chat templates was stopped: {problem}")


def _templates(folder: Folder, vocabulary: Vocabulary) -> dict[str, str]:
    """The chat templates, by name. Older versions of transformers list them in tokenizer_config.json."""
    listed = vocabulary.settings.get("chat_template")
    entries = [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []
    templates = {str(entry.get("name")): entry.get("template") for entry in entries}
    more = replace(folder, path=posixpath.join(folder.path, "additional_chat_templates"))
    templates |= {name.removesuffix(".jinja"): more.text(name) for name in more.names() if name.endswith(".jinja")}
    templates["default"] = vocabulary.chat_template
    return {name: text for name, text in templates.items() if text and isinstance(text, str)}


def _compare_chats(folders: FolderPair, file: str, ours: ChatTemplate, theirs: ChatTemplate) -> None:
    """A chat that the reference's template refuses, as many refuse a system message, is left out."""
    refusals = []
    for label, chat in _CHATS.items():
        try:
            expected = theirs.render(chat)
        except TemplatePastLimit:
            raise
        except TemplateError as refusal:
            refusals.append(refusal)
            continue
        try:
            written = ours.render(chat)
        except TemplatePastLimit:
            raise
        except TemplateError as refusal:
            folders.report(_RULE, "template-fails", file, label, str(refusal), None)
            return
        if written != expected:
            folders.report(_RULE, "template", file, label, *_where_they_part(written, expected))
            return
    if len(refusals) == len(_CHATS):
        folders.skip(file, f"the chat templates differ, and the reference's cannot be tried: {refusals[-1]}")


def _spelled(tokenizer: Tokenizer, ids: Sequence[int]) -> list[str]:
    return [tokenizer.spell(id) for id in ids]


def _where_they_part(ours: str, theirs: str) -> tuple[str, str]:
    place = _shared_start(ours, theirs)
    shown = slice(max(place - _BEFORE, 0), place + _AFTER)
    return repr(ours[shown]), repr(theirs[shown])


def _shared_start(ours: Sequence[object], theirs: Sequence[object]) -> int:
    shortest = min(len(ours), len(theirs))
    return next((place for place in range(shortest) if ours[place] != theirs[place]), shortest)
