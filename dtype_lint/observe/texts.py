"""Which built-in texts a model is given for --deep and for a comparison. Most are in `rules/texts.yaml`."""

from msgspec import Struct

from dtype_lint.checkpoint.checkpoint import Component
from dtype_lint.knowledge.shipped import shipped_data
from dtype_lint.observe.chat import Chat
from dtype_lint.observe.inputs import CHAT, CHAT_LABEL, PARAGRAPH, TEXTS, Prompt, TextPair
from dtype_lint.observe.outputs.job import stated_job


class _Texts(Struct, forbid_unknown_fields=True):
    texts: dict[str, str]
    chats: dict[str, list[str]]
    answers: dict[str, str]
    opinions: list[str]


def _texts() -> _Texts:
    return shipped_data("texts.yaml", _Texts)


def deep_texts(component: Component) -> dict[str, Prompt]:
    texts: dict[str, Prompt] = {f"the built-in {name}": text for name, text in _texts().texts.items()}
    for name, turns in _texts().chats.items():
        messages = [{"role": ("user", "assistant")[turn % 2], "content": text} for turn, text in enumerate(turns)]
        texts[f"the built-in {name}"] = Chat(messages)
    return {**_for_job(component), **texts, CHAT_LABEL: CHAT, **TEXTS}


def compared_texts(component: Component) -> dict[str, Prompt]:
    return {"the built-in paragraph": PARAGRAPH, **_for_job(component)}


def _for_job(component: Component) -> dict[str, Prompt]:
    """An embedder gets questions and their answers. A classifier or a reranker gets right and wrong pairs of them."""
    job, texts = stated_job(component), list[Prompt]()
    if job == "embeddings":
        texts += (text for pair in _texts().answers.items() for text in pair)
    elif job == "scores":
        questions, answers = map(list, zip(*_texts().answers.items(), strict=True))
        texts += (*map(TextPair, questions, answers), *map(TextPair, questions[::2], answers[1::2]), *_texts().opinions)
    return {f"the built-in short text {number}": text for number, text in enumerate(texts, 1)}
