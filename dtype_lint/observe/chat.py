"""A conversation as a checkpoint's chat template writes it, within limits of time and memory."""

from typing import Any, Self

from msgspec import Struct

from dtype_lint.checkpoint.vocabulary import Vocabulary
from dtype_lint.observe.confined import Confined, PastLimit, Refused, ResourceLimits
from dtype_lint.observe.tokenizer import special_tokens

LIMITS = ResourceLimits(seconds=10, mebibytes=512)
# A message is looked for by its end, since templates drop the reasoning at the start of earlier answers.
_ENDING_CHARACTERS = 20

Message = dict[str, Any]


class Chat(Struct, frozen=True):
    """As transformers' `apply_chat_template` takes it."""

    messages: list[Message]
    tools: list[Any] | None = None
    documents: list[Any] | None = None

    def __str__(self) -> str:
        return "\n".join(_texts(self.messages))


class TemplateError(Exception):
    """The message says what went wrong."""


class TemplatePastLimit(TemplateError):
    """The template ran out of time or memory."""


class ChatTemplate:
    def __init__(self, vocabulary: Vocabulary, template: str | None = None) -> None:
        """`template`, if given, is used in place of the vocabulary's template."""
        self._template = template or vocabulary.chat_template
        self._job = Confined("template", LIMITS) if self._template else None
        self._is_loaded = False
        self._tokens = special_tokens(vocabulary.settings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._job:
            self._job.close()

    def render(self, chat: Chat, **options: object) -> str:
        """Unless the last message is an answer, the text ends by opening one. `options` go to the template."""
        is_answered = chat.messages[-1]["role"] == "assistant"
        # These are passed even as None: templates test `tools is not none`, which is true of an undefined name.
        values = {"tools": chat.tools, "documents": chat.documents, "add_generation_prompt": not is_answered}
        texts, problem = _texts(chat.messages), ""
        # By how many of the messages each shows.
        renderings: dict[int, str] = {}
        # The templates of some vision models take only a list of parts, and print nothing of a plain string.
        for messages in (chat.messages, list(map(_in_parts, chat.messages))):
            try:
                rendered = self._render({**self._tokens, **values, **options, "messages": messages})
            except PastLimit as refusal:
                raise TemplatePastLimit(str(refusal)) from None
            except Refused as refusal:
                problem = problem or str(refusal)
                continue
            shown = _count_shown(texts, rendered)
            if shown == len(texts):
                return rendered
            renderings.setdefault(shown, rendered)
            problem = problem or "it leaves the messages out"
        if not any(renderings):
            raise TemplateError(problem)
        return renderings[max(renderings)]

    def syntax_error(self) -> str | None:
        try:
            self._load()
        except Refused as refusal:
            return str(refusal) if refusal.error_type == "TemplateSyntaxError" else None
        return None

    def _render(self, values: dict[str, object]) -> str:
        return str(self._load().call("render", values))

    def _load(self) -> Confined:
        if self._job is None:
            raise TemplateError("the model has no chat template")
        if not self._is_loaded:
            self._job.call("load", self._template)
            self._is_loaded = True
        return self._job


def _texts(messages: list[Message]) -> list[str]:
    return [content for message in messages if isinstance(content := message.get("content"), str)]


def _in_parts(message: Message) -> Message:
    content = message.get("content")
    return message | {"content": [{"type": "text", "text": content}]} if isinstance(content, str) else message


def _count_shown(texts: list[str], rendered: str) -> int:
    """How many of the texts appear in the rendering, in their order."""
    count = start = 0
    for ending in (text.strip()[-_ENDING_CHARACTERS:] for text in texts):
        if (position := rendered.find(ending, start)) >= 0:
            count, start = count + 1, position + len(ending)
    return count
