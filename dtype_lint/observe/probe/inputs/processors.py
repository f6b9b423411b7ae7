"""The checkpoint's own tokenizer and processors, loaded from data files alone."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import safetensors.torch
import transformers
from PIL.Image import Image

from dtype_lint.checkpoint.vocabulary import Vocabulary, vocabulary_in
from dtype_lint.numerics.formats import Array
from dtype_lint.observe.chat import Chat, ChatTemplate, TemplateError
from dtype_lint.observe.confined import Confined, Refused, ResourceLimits
from dtype_lint.observe.probe.failures import CannotProbe, raise_if_fatal, torchvision_advice
from dtype_lint.observe.tokenizer import NoTokenizer, Tokenizer
from dtype_lint.storage.store import Store

_VOCABULARY = re.compile(r"tokenizer\.json|vocab\.(json|txt)|tekken\.json|[\w.-]+\.(model|spm|tiktoken)")
_SETTINGS = re.compile(
    r"(\w+_)?config\.json|(special_tokens_map|added_tokens|normalizer)\.json|merges\.txt|chat_template\.(json|jinja)"
)
_MAX_FILE_BYTES = 200 << 20
# This process also holds torch, and the patches of a large image.
_PROCESSOR_LIMITS = ResourceLimits(seconds=120, mebibytes=8192, seconds_per_request=10)


class Processors:
    def __init__(self, folder: Path, vocabulary: Vocabulary, cleanup: ExitStack) -> None:
        self._folder = folder
        self._vocabulary = vocabulary
        self._cleanup = cleanup
        self.has_vocabulary = any(_VOCABULARY.fullmatch(path.name) for path in folder.iterdir())
        self.has_preprocessor = any(folder.glob("*processor_config.json"))
        # For `Tokenizer`, where there is no tokenizer.json.
        self.older_files = folder if self.has_vocabulary else None
        self.has_template = bool(vocabulary.chat_template)

    def _load(self, auto_class: str) -> Any:
        loader = getattr(transformers, auto_class)
        return loader.from_pretrained(self._folder, trust_remote_code=False, local_files_only=True)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        if not self.has_vocabulary:
            raise NoTokenizer("the checkpoint has no tokenizer")
        return self._cleanup.enter_context(Tokenizer(self._vocabulary, self.older_files))

    @cached_property
    def template(self) -> ChatTemplate:
        vocabulary = Vocabulary(settings=self.tokenizer.settings)
        return self._cleanup.enter_context(ChatTemplate(vocabulary, self._vocabulary.chat_template))

    @cached_property
    def images(self) -> Any:
        return self._load("AutoImageProcessor")

    @cached_property
    def audio(self) -> Any:
        return self._load("AutoFeatureExtractor")

    @cached_property
    def combined(self) -> "CombinedProcessor":
        return CombinedProcessor(self._folder, self._cleanup)


class CombinedProcessor:
    """Puts an image or a sound into a prompt. That calls the checkpoint's tokenizer, so it runs within limits too."""

    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self._job = Confined("processor", _PROCESSOR_LIMITS)
        cleanup.callback(self._job.close)
        loaded = self._call("load", str(folder))
        self.sampling_rate: int | None = loaded["sampling_rate"]
        self._tokens: dict[str, str] = loaded["tokens"]
        template = ChatTemplate(Vocabulary(settings=self._tokens), loaded["template"])
        self._template = cleanup.enter_context(template) if loaded["template"] else None

    def with_image(self, text: str, picture: Image) -> dict[str, Any]:
        return self._encode("with_image", self._prompt("image", text), picture.size, picture.tobytes())

    def with_sound(self, text: str, wave: Array) -> dict[str, Any]:
        return self._encode("with_sound", self._prompt("audio", text), wave.astype("float32").tobytes())

    def _prompt(self, kind: str, text: str) -> str:
        if self._template is None:
            # Some processors expand the placeholder itself, and some the token that opens it.
            return f"{self._tokens.get(f'{kind}_token') or self._tokens.get('boi_token', '')} {text}"
        message = {"role": "user", "content": [{"type": kind}, {"type": "text", "text": text}]}
        try:
            return self._template.render(Chat([message]))
        except TemplateError as problem:
            raise CannotProbe(f"the chat template cannot be used: {problem}") from None

    def _encode(self, method: str, *arguments: object) -> dict[str, Any]:
        tensors, lists = self._call(method, *arguments)
        # The library returns them in a random order, which would decide what inputs share a batch.
        return {**dict(sorted(safetensors.torch.load(tensors).items())), **lists}

    def _call(self, method: str, *arguments: object) -> Any:
        try:
            return self._job.call(method, *arguments)
        except Refused as refusal:
            raise_if_fatal(refusal)
            reason = torchvision_advice(refusal) or f"its processor cannot be used: {refusal}".rstrip()
            raise CannotProbe(reason) from None


@contextmanager
def open_processors(store: Store, folder: str) -> Iterator[Processors]:
    """transformers sees a copy of the data files only, so there is no code or pickle for it to find."""
    # A diffusers pipeline keeps the tokenizer of text_encoder_2 in tokenizer_2.
    folders, tokenizer_folder = (folder, folder.replace("text_encoder", "tokenizer")), folder
    with TemporaryDirectory(prefix="dtype-lint-") as scratch, ExitStack() as cleanup:
        for file, size in store.files.items():
            parent, name = posixpath.split(file)
            if (
                parent in folders
                and size <= _MAX_FILE_BYTES
                and (_VOCABULARY.fullmatch(name) or _SETTINGS.fullmatch(name))
            ):
                Path(scratch, name).write_bytes(store.read_bytes(file))
                if _VOCABULARY.fullmatch(name):
                    tokenizer_folder = parent
        yield Processors(Path(scratch), vocabulary_in(store, tokenizer_folder), cleanup)
