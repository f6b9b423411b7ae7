"""A model's tokenizer files, as data."""

import re
from itertools import takewhile
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from dtype_lint.checkpoint.checkpoint import Component, Config, FileFault
from dtype_lint.checkpoint.folder import Folder
from dtype_lint.knowledge.model_files import model_files
from dtype_lint.storage.store import MAX_JSON_BYTES, Store

_SPECIAL_TOKEN = re.compile(r"<\S{2,}>")
_UNKNOWN_TOKEN = re.compile(rb"(?im)^[\[<]unk[\]>]\r?$")
# With these faults, tokenizer.json itself can still be run.
_STILL_RUNS = ("byte-order-mark", "class")
PROCESSOR_FILES = ["preprocessor_config.json", "processor_config.json"]
# The tokenizers library keeps an id in 32 bits.
_Id = Annotated[int, msgspec.Meta(ge=0, lt=1 << 32)]


class _AddedToken(msgspec.Struct):
    id: _Id
    content: str
    special: bool = False


class _TokenModel(msgspec.Struct):
    # Ids by token, or for a Unigram model a list in the order of the ids.
    vocab: dict[str, _Id] | list[msgspec.Raw] = []
    merges: msgspec.Raw = msgspec.Raw()

    @property
    def kind(self) -> str:
        """Told from the contents, because older files do not state the model's type."""
        return "Unigram" if isinstance(self.vocab, list) else "BPE" if len(self.merges) else "WordPiece"


class _Definition(msgspec.Struct):
    model: _TokenModel
    added_tokens: list[_AddedToken] = []


class Vocabulary(Struct, frozen=True):
    # The text of tokenizer.json. Empty where there is none.
    definition: bytes = b""
    # One more than the highest id of the tokens that were learnt, or 0 if no file gives them.
    learnt: int = 0
    # The ids of the tokens that were added afterwards, such as those of a chat template.
    added: dict[str, int] = field(default_factory=dict)
    # tokenizer_config.json, with special_tokens_map.json where transformers reads that.
    settings: Config = field(default_factory=dict)
    chat_template: str | None = None
    # For an EAGLE draft model, the span of the target model's ids that its tokens stand for.
    drafted: range | None = None
    # Whether the folder has a tokenizer of any kind, including one that we cannot run.
    has_files: bool = False
    faults: tuple[FileFault, ...] = ()
    # Why the files could not be read.
    problem: str | None = None

    @property
    def size(self) -> int:
        """The number of rows that tokens use. It is 0 if there is no tokenizer."""
        return max([self.learnt, *(id + 1 for id in self.added.values())])

    def special_token(self, role: str) -> str | None:
        """The text of `bos_token`, `eos_token` and the like."""
        token = self.settings.get(role)
        token = token.get("content") if isinstance(token, dict) else token
        return token if isinstance(token, str) else None


def read_vocabulary(store: Store, component: Component) -> Vocabulary:
    if not component.config:
        return Vocabulary(has_files=bool(_vocabulary_names(Folder(store, component.folder))))
    vocabulary = replace(
        vocabulary_in(store, component.folder, component.config), drafted=_drafted_ids(store, component)
    )
    # Text models inherit this setting from the multimodal model of their family.
    processor = vocabulary.settings.get("processor_class")
    if isinstance(processor, str) and any(map(component.config.get, model_files().media_settings)):
        files = Folder(store, component.folder)
        files.require(PROCESSOR_FILES, f"tokenizer_config.json names {processor[:80]}", "processor")
        return replace(vocabulary, faults=(*vocabulary.faults, *files.faults))
    return vocabulary


def _drafted_ids(store: Store, component: Component) -> range | None:
    tensor = component.tensors.get(f"{component.prefix}d2t")
    if tensor is None or tensor.dtype not in ("I32", "I64") or not 0 < tensor.nbytes <= MAX_JSON_BYTES:
        return None
    offsets = np.frombuffer(store.read_bytes(*tensor.span), "<i4" if tensor.dtype == "I32" else "<i8")
    ids = offsets + np.arange(tensor.size)
    return range(int(ids.min()), int(ids.max()) + 1)


def vocabulary_in(store: Store, folder: str, config: Config | None = None) -> Vocabulary:
    """Only the files that transformers would read are looked at. With tokenizer.json, those are few."""
    files = Folder(store, folder)
    settings = files.json("tokenizer_config.json", dict)
    added = _added_in(settings)
    if "added_tokens_decoder" not in settings:
        settings |= files.json("special_tokens_map.json", dict)
        added = _ids_in(files.json("added_tokens.json", dict))
    definition = files.text("tokenizer.json").encode()
    # transformers takes the class from config.json where the tokenizer's own settings name none.
    stated = {"tokenizer_class": (config or {}).get("tokenizer_class")} | settings
    has_definition = "tokenizer.json" in files
    learnt, listed = _read_definition(files, definition, stated) if has_definition else _read_older_files(files, stated)
    has_files = _has_vocabulary(files, settings)
    problems = [
        f"{fault.file} cannot be used: {fault.cause}" for fault in files.faults if fault.kind not in _STILL_RUNS
    ]
    problems += [f"{gap.name} was not read: {gap.reason}" for gap in files.gaps]
    template = files.text("chat_template.jinja", "template") or settings.get("chat_template")
    if not template:
        template = files.json("chat_template.json", dict, "template").get("chat_template")
    if problems:
        return Vocabulary(has_files=has_files, faults=tuple(files.faults), problem=problems[0])
    added = added | listed if definition else listed | added
    return Vocabulary(
        definition,
        learnt,
        added,
        settings,
        _default_template(template),
        has_files=has_files,
        faults=tuple(files.faults),
    )


def _read_definition(files: Folder, definition: bytes, settings: Config) -> tuple[int, dict[str, int]]:
    """The number of learnt tokens, and the ids of the added ones, from tokenizer.json."""
    if not definition:
        return 0, {}
    try:
        parsed = msgspec.json.decode(definition, type=_Definition)
    except (ValueError, RecursionError) as cause:
        files.report("damaged", "tokenizer.json", f"it does not define a tokenizer: {cause}")
        return 0, {}
    tokens, special = parsed.model.vocab, {token.content for token in parsed.added_tokens if token.special}
    # transformers builds such a tokenizer, without an error, from a folder that lacks the real one.
    has_only_special = tokens.keys() <= special if isinstance(tokens, dict) else len(tokens) <= 1
    if has_only_special and len(special) == len(parsed.added_tokens):
        files.report("damaged", "tokenizer.json", "it has no ordinary token")
    named = str(settings["tokenizer_class"])[:80]
    for kind, classes in model_files().tokenizer_kinds.items():
        if kind != parsed.model.kind and re.fullmatch(classes, named) and "auto_map" not in settings:
            files.report("class", "tokenizer.json", f"{named} is a {kind} tokenizer, and the file holds another kind")
    learnt = max(tokens.values(), default=-1) + 1 if isinstance(tokens, dict) else len(tokens)
    return learnt, {token.content: token.id for token in parsed.added_tokens}


def _read_older_files(files: Folder, settings: Config) -> tuple[int, dict[str, int]]:
    """The number of learnt tokens, and the ids of the added ones, from the formats before tokenizer.json."""
    for name in _vocabulary_names(files):
        if name == "tekken.json":
            files.json(name, dict, may_be_empty=False)
        elif name.endswith((".model", ".spm")) and _is_cut_short(files.read(name)):
            files.report("damaged", name, "it is cut short")
    if lines := files.read("vocab.txt"):
        # The classes that use bpe.codes add their special tokens by themselves.
        is_usual = "bpe.codes" not in files and "auto_map" not in settings
        stated = Vocabulary(settings=settings).special_token("unk_token")
        if is_usual and not (_UNKNOWN_TOKEN.search(lines) or (stated and stated.encode(errors="replace") in lines)):
            files.report("damaged", "vocab.txt", "it has no token for unknown words, so it is no vocabulary")
        return lines.rstrip(b"\r\n").count(b"\n") + 1, {}
    ids = _ids_in(files.json("vocab.json", dict, may_be_empty=False))
    # These mark the start of a word in a byte-level BPE, and its end in CLIP's.
    if any(token.startswith("Ġ") or token.endswith("</w>") for token in ids):
        files.require(["merges.txt"], "the tokens of vocab.json are made by the merges in it")
        last = files.text("merges.txt").rstrip("\r\n").rpartition("\n")[2].split(" ")
        if last[0] not in ("", "#version:") and (len(last) < 2 or last[0] + last[1] not in ids):
            files.report("damaged", "merges.txt", "its last line is not a merge of vocab.json's tokens")
    # This file does not mark special tokens. They come last, as BART's <mask> does.
    special = takewhile(_SPECIAL_TOKEN.fullmatch, sorted(ids, key=ids.__getitem__, reverse=True))
    return max(ids.values(), default=-1) + 1, {token: ids[token] for token in special}


def _is_cut_short(content: bytes) -> bool:
    """A SentencePiece model is a protocol buffer of tokens (field 1), followed by settings. tiktoken's is text."""
    position = number = 0
    while content.startswith(b"\n") and position < len(content):
        number, length, shift = content[position] >> 3, 0, 0
        for byte in content[position + 1 : position + 6]:
            length, shift = length | (byte & 0x7F) << shift, shift + 7
            if byte < 0x80:
                break
        position += 1 + max(shift // 7, 1) + length
        if number != 1:
            break
    return position > len(content) or number == 1


def _vocabulary_names(files: Folder) -> list[str]:
    return [name for name in files.names() if re.fullmatch(model_files().vocabularies, name)]


def _has_vocabulary(files: Folder, settings: Config) -> bool:
    """If it has none, and the folder holds a tokenizer's other files, the vocabulary is reported as absent."""
    is_built_in = re.fullmatch(model_files().tokenizers_without_vocabulary, str(settings.get("tokenizer_class")))
    if is_built_in or "auto_map" in settings or _vocabulary_names(files):
        return True
    if "merges.txt" in files:
        files.require(["vocab.json"], "merges.txt is of no use without it")
    elif "tokenizer_class" in settings:
        files.require(["tokenizer.json"], "tokenizer_config.json names a tokenizer, and no file holds its vocabulary")
    return False


def _ids_in(data: object) -> dict[str, int]:
    """Empty for a file of another form, such as one with a vocabulary for each language."""
    return {token: id for token, id in data.items() if isinstance(id, int)} if isinstance(data, dict) else {}


def _added_in(settings: Config) -> dict[str, int]:
    try:
        listed = msgspec.convert(
            settings.get("added_tokens_decoder", {}), dict[int, dict[str, Any]], strict=False, str_keys=True
        )
    except msgspec.ValidationError:
        return {}
    return {token["content"]: id for id, token in listed.items() if isinstance(token.get("content"), str)}


def _default_template(template: Any) -> str | None:
    if isinstance(template, list):
        named = (entry for entry in template if isinstance(entry, dict) and entry.get("name") == "default")
        template = next(named, {}).get("template")
    return template if isinstance(template, str) and template else None
