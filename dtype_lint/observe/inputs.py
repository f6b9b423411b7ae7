"""The inputs of a run, as token ids. There are few, because the time of a run grows with their number."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from dtype_lint.checkpoint.vocabulary import Vocabulary
from dtype_lint.observe.chat import TemplateError, render_chat
from dtype_lint.observe.tokenizer import NoTokenizer, Tokenizer

# Easy for the smallest model. Most of the words are not among the commonest, which a broken model can still rank high.
_SENTENCE = "Once upon a time there was a little girl who loved playing outside every day."
_PHRASE = "purple lantern quiet harbor copper kettle"
# A decoder's largest values are at its first token, and depend on which that is.
_FIRST_TOKENS = ("The", "def", "\n", "1")
_MAX_CHAT_TOKENS = 768
# A tokenizer for English has whole words. With one for DNA or for bytes, these texts say nothing of the model.
_MIN_CHARACTERS_PER_TOKEN = 2.2


@dataclass(frozen=True)
class Sample:
    label: str
    ids: tuple[int, ...]
    # The positions whose token a working language model predicts well.
    scored: range = range(0)
    is_chat: bool = False


@dataclass
class Samples:
    built_in: list[Sample] = field(default_factory=list)
    prompts: list[Sample] = field(default_factory=list)
    # The text of each token in them.
    spellings: dict[int, str] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    # Why the user's prompts, or some of them, could not be run.
    prompts_problem: str | None = None

    def spell(self, token: int) -> str:
        return repr(self.spellings[token]) if self.spellings.get(token) else f"id {token}"


def make_samples(vocabulary: Vocabulary, rows: int, longest: int, prompts: Mapping[str, str]) -> Samples:
    """For a model with this many rows of embeddings, that takes at most `longest` tokens."""
    try:
        return _from_text(vocabulary, rows, longest, prompts)
    except NoTokenizer as problem:
        ids = np.random.default_rng(0).integers(rows, size=20).tolist()
        lone = [Sample(f"the lone token {token}", (token,)) for token in dict.fromkeys(ids[-4:])]
        return Samples(
            [Sample("random token ids", tuple(ids[: min(16, longest)])), *lone],
            remarks=[f"The run used random token ids, so it looked for overflow only: {problem}."],
            prompts_problem=str(problem) if prompts else None,
        )


def _from_text(vocabulary: Vocabulary, rows: int, longest: int, prompts: Mapping[str, str]) -> Samples:
    samples = Samples()
    with ThreadPoolExecutor(1) as beside:
        has_chat = vocabulary.chat_template and vocabulary.definition
        chat = beside.submit(render_chat, vocabulary, f"Repeat these words: {_PHRASE}", _PHRASE) if has_chat else None
        tokenizer = Tokenizer(vocabulary)
    built_in = list(_texts(tokenizer))
    if any(token >= rows for sample in built_in for token in sample.ids):
        raise NoTokenizer("the tokenizer gives ids that the embedding has no row for")
    try:
        built_in += [_chat(tokenizer, chat.result, rows, min(longest, _MAX_CHAT_TOKENS))] if chat else []
    except TemplateError as problem:
        samples.remarks.append(f"The chat template was not tried: {problem}.")
    has_words = len(_SENTENCE) >= _MIN_CHARACTERS_PER_TOKEN * len(tokenizer.encode(_SENTENCE, framed=False))
    if not (has_words and "little girl" in tokenizer.decode(built_in[0].ids).lower()):
        built_in = [Sample(sample.label, sample.ids[:16] if not sample.is_chat else sample.ids) for sample in built_in]
    samples.built_in = [
        each if len(each.ids) <= longest else Sample(each.label, each.ids[:longest]) for each in built_in if each.ids
    ]
    for label, prompt in prompts.items():
        ids = tokenizer.encode(prompt)
        if max(ids, default=0) >= rows:
            samples.prompts_problem = f"{label} has a token that the embedding has no row for"
            continue
        samples.prompts += [Sample(label, tuple(ids[:longest]))] if ids else []
        samples.remarks += [f"{label} was cut to {longest} tokens."] if len(ids) > longest else []
    if not samples.built_in:
        raise NoTokenizer("the tokenizer gives no tokens for English text")
    used = {token for sample in (*samples.built_in, *samples.prompts) for token in sample.ids}
    samples.spellings = {token: tokenizer.spell(token) for token in used}
    return samples


def _texts(tokenizer: Tokenizer) -> Iterator[Sample]:
    yield _scored("the built-in sentence", tokenizer, _SENTENCE, skipped=0.15)
    yield _scored("the built-in repeated phrase", tokenizer, f"{_PHRASE} {_PHRASE}", skipped=0.6)
    for text in _FIRST_TOKENS:
        yield Sample(f"the built-in prompt {text!r}", tuple(tokenizer.encode(text)))


def _scored(label: str, tokenizer: Tokenizer, text: str, skipped: float) -> Sample:
    """The text's own tokens are scored, after the share that nothing could predict."""
    ids, own = tokenizer.encode(text), tokenizer.encode(text, framed=False)
    start = next((index for index in range(len(ids)) if ids[index : index + len(own)] == own), 0)
    return Sample(label, tuple(ids), range(start + max(round(skipped * len(own)), 1), min(start + len(own), len(ids))))


def _chat(tokenizer: Tokenizer, rendered: Callable[[], str], rows: int, longest: int) -> Sample:
    ids = tokenizer.encode(rendered(), framed=False)
    if max(ids, default=0) >= rows:
        raise TemplateError("it has a token that the embedding has no row for")
    if len(ids) > longest:
        raise TemplateError(f"it adds more than {longest} tokens")
    answer = len(tokenizer.encode(_PHRASE, framed=False)) - 1
    return Sample("the built-in chat", tuple(ids), range(max(len(ids) - answer, 1), len(ids)), is_chat=True)
