"""The inputs of the run, the probe and a comparison: the built-in texts, and how a prompt becomes tokens."""

# ruff: noqa: RUF001 - the texts use other scripts on purpose

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from dtype_lint.checkpoint.vocabulary import Vocabulary
from dtype_lint.flow.rows import Sample
from dtype_lint.observe.chat import Chat, ChatTemplate, TemplateError
from dtype_lint.observe.tokenizer import Encoding, NoTokenizer, Tokenizer
from dtype_lint.util.progress import in_steps
from dtype_lint.util.text import some

# The run has few texts, because its time grows with their number. This one is easy for the smallest model, and most
# of its words are not among the commonest, which a broken model can still rank high.
_SENTENCE = "Once upon a time there was a little girl who loved playing outside every day."
_PHRASE = "purple lantern quiet harbor copper kettle"
_QUESTION = f"Repeat these words: {_PHRASE}"
# What the built-in speech says. No word follows from those before it, so only a model that hears can predict them.
SPOKEN_WORDS = " Purple window quiet garden copper table"
# Whisper's decoder reads these before the words. A model that knows only English reads just the last, and has so many
# tokens: see is_multilingual in openai-whisper's model.py.
_TRANSCRIPT_CUES = ("<|en|>", "<|transcribe|>", "<|notimestamps|>")
_ENGLISH_ONLY_ROWS = 51_864
# A decoder's largest values are at its first token, and depend on which that is.
_FIRST_TOKENS = ("The", "def", "\n", "1")

# What a model is compared with its reference on. Recalibration is verified on it too, so --deep leaves it out.
PARAGRAPH = (
    "The town library opens at nine in the morning and closes at six. Last winter its roof began to leak, so the "
    "council moved 4,000 books to the school across the river. Teachers soon noticed that the children were reading "
    "more than before, and they asked whether some of the books could stay."
)

# The probe's texts. Peaks depend on the kind of text and strongly on its first token, so they vary both.
TEXTS = {
    "the built-in English prose": (
        "The ferry left the harbour an hour before dawn, and by the time the sun was up the passengers could "
        "no longer see the coast. A few of them stood at the rail, drinking coffee and arguing quietly about "
        "whether the weather would hold until they reached the islands."
    ),
    "the built-in question": (
        "Why does ice float on water, when most solids sink in their own liquid? Answer in two sentences, and "
        "then explain what would happen to lakes in winter if it did not. Give your reasoning step by step, "
        "and say which parts you are least sure about."
    ),
    "the built-in translation request": (
        "translate English to German: The library opens at nine. Please return your books on time, and do not "
        "bring food into the reading room. summarize: Visitors must be quiet, punctual and tidy, or they will "
        "be asked to leave by the staff at the desk."
    ),
    "the built-in Python code": (
        "def merge(left, right):\n    result = []\n    while left and right:\n"
        "        result.append((left if left[0] <= right[0] else right).pop(0))\n"
        "    return result + left + right\n\nprint(merge([1, 4, 9], [2, 3]))\n"
    ),
    "the built-in JSON text": (
        '{"id": 4071, "name": "valve-7", "open": false, "readings": [0.25, -13.5, 1e-6], "tags": ["north", '
        '"spare"], "owner": null, "url": "https://example.com/a?b=c&d=e#f"}'
    ),
    "the built-in text of numbers": (
        "1234567890 + 987654321 = 2222222211; 3.14159 * 2.71828 = 8.53972; 17% of $4,250.00 is $722.50; "
        "2024-02-29 23:59:59; 0 1 1 2 3 5 8 13 21 34 55 89 144 233 377"
    ),
    "the built-in Markdown text": (
        "\n\n# Release notes\n\n* **Fixed:** the parser no longer drops the last line.\n* _Changed:_ "
        "`--verbose` is now `-v`.\n\n| size | time |\n|---|---|\n| 10 | 0.2 s |\n\n> Upgrade before Monday!\n"
    ),
    "the built-in German and French text": (
        "Über den Dächern der Altstadt zog ein Gewitter auf, und die Händler räumten eilig ihre Stände ab. "
        "Le lendemain matin, les rues étaient déjà sèches et personne ne parlait plus de l'orage de la veille."
    ),
    "the built-in Spanish and Russian text": (
        "¿Dónde está la estación más cercana? Siga recto dos calles y gire a la izquierda después del mercado. "
        "Поезд отправляется в восемь часов утра, поэтому лучше купить билеты заранее."
    ),
    "the built-in Chinese and Japanese text": (
        "今天早上下了一场大雨，所以我们把会议改到了下午三点。请大家提前准备好各自的报告。"
        "駅の近くに新しいパン屋ができたので、週末に家族と一緒に行ってみるつもりです。"
    ),
    "the built-in Arabic and Hindi text": (
        "وصل القطار إلى المحطة في الصباح الباكر وكان الجو باردا. "
        "आज बाज़ार में बहुत भीड़ थी, इसलिए हम जल्दी घर लौट आए और चाय बनाई।"
    ),
    "the built-in text of punctuation and repeated words": (
        ". . . !!! ??? ---- ==== the the the the the the the the AAAAAAAA aaaaaaaa ((([[[{{{ }}}]]]))) "
        "\t\t\n\n\n ~~~ *** ### @@@ ,,, ;;; 🙂🙂🙂 © ° ± × ÷ → ∞"
    ),
}

CHAT_LABEL = "the built-in conversation"
CHAT = Chat(
    [
        {"role": "user", "content": "My bread never rises. What am I doing wrong?"},
        {"role": "assistant", "content": "Check that the yeast is fresh, and keep the water below 40 °C."},
        {"role": "user", "content": "Thanks! How long should I wait?"},
    ]
)
IMAGE_PROMPT = "Describe this image."
AUDIO_PROMPT = "Transcribe this audio."
CAPTION = "A short line of ordinary words, for the decoder to read."
DIFFUSION_PROMPTS = {
    # Classifier-free guidance runs this at every step.
    "the empty prompt": "",
    "the built-in short prompt": "a photo of a red fox in the snow",
    "the built-in long prompt": (
        'A crowded night market in the rain, neon signs that read "OPEN 24/7", steam over the food stalls, '
        "reflections on wet stone, highly detailed oil painting, dramatic light, 8k"
    ),
}

_MAX_CHAT_TOKENS = 768
# The longest input sets the memory that a run takes.
_MAX_FURTHER_TOKENS = 1024
# With no tokenizer, so many random ids stand for each further text.
_RANDOM_TOKENS = 16
# A tokenizer for English has tokens for whole words. One for DNA or for bytes has shorter tokens than this, and its
# model cannot be expected to predict English.
_MIN_CHARACTERS_PER_TOKEN = 2.2
# A text whose prediction is not scored is only run to look for overflow, and this many tokens are enough for that.
_UNSCORED_TOKENS = 16


class TextPair(Struct, frozen=True):
    """Two texts that a model reads as one input, as a reranker does."""

    query: str
    document: str

    def __str__(self) -> str:
        return f"{self.query}\n{self.document}"


Prompt = str | Chat | TextPair


class Samples(Struct):
    """The inputs of one model as tokens, and what went wrong in making them."""

    built_in: list[Sample] = field(default_factory=list)
    prompts: list[Sample] = field(default_factory=list)
    # Further built-in texts, for --deep or for a comparison.
    further: list[Sample] = field(default_factory=list)
    # What a working speech model writes of the built-in speech. None if the tokenizer is not for one.
    transcript: Sample | None = None
    # The text of each token in the samples. Empty if the samples are random ids.
    spellings: dict[int, str] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    # Why the user's prompts, or some of them, could not be run.
    prompts_problem: str | None = None
    # The labels of the prompts that were too long.
    cut_prompts: list[str] = field(default_factory=list)
    # Why the samples cannot show whether the model predicts text. If only the chat template is at fault, the plain
    # texts are still scored.
    text_test_gap: str | None = None

    @property
    def are_text(self) -> bool:
        return bool(self.spellings)

    def spell(self, token: int) -> str:
        return repr(self.spellings[token]) if self.spellings.get(token) else f"id {token}"


def encode_prompt(prompt: Prompt, most: int, tokenizer: Tokenizer, template: ChatTemplate) -> Encoding:
    """As an engine would give it to the model: a chat through the template, and any other prompt as it is written."""
    if isinstance(prompt, Chat):
        return tokenizer.encode_within(most, template.render(prompt), framed=False)
    return tokenizer.encode_within(
        most, *((prompt.query, prompt.document) if isinstance(prompt, TextPair) else (prompt,))
    )


def make_samples(
    vocabulary: Vocabulary,
    rows: int,
    longest: int,
    prompts: Mapping[str, Prompt],
    older_files: Path | None = None,
    further: Mapping[str, Prompt] | None = None,
) -> Samples:
    """For a model with this many rows of embeddings, that takes at most `longest` tokens. See `Tokenizer`."""
    # The template's process starts while the tokenizer loads.
    with ChatTemplate(vocabulary) as template:
        try:
            with Tokenizer(vocabulary, older_files) as tokenizer:
                built_in = _built_in(tokenizer, template if vocabulary.chat_template else None, rows, longest)
                transcript = None if built_in.text_test_gap else _transcript(tokenizer, vocabulary, rows, longest)
                spoken = tokenizer.spellings(transcript.ids) if transcript else {}
                users = encode_prompts(prompts, tokenizer, template, rows, longest)
                ours = _further(further or {}, tokenizer, template, rows, min(longest, _MAX_FURTHER_TOKENS))
        except NoTokenizer as problem:
            ids = np.random.default_rng(0).integers(max(rows, 1), size=_UNSCORED_TOKENS + 4).tolist()
            lone = [Sample(f"the lone token {token}", (token,)) for token in dict.fromkeys(ids[-4:])]
            return Samples(
                [Sample("random token ids", tuple(ids[: min(_UNSCORED_TOKENS, longest)])), *lone],
                further=_random_ids(len(further or ()), rows, min(_RANDOM_TOKENS, longest)),
                remarks=[f"The run used random token ids, so it looked for overflow only: {problem}."],
                prompts_problem=str(problem) if prompts else None,
                text_test_gap=str(problem),
            )
    return replace(
        users,
        built_in=built_in.built_in,
        further=ours.prompts,
        transcript=transcript,
        spellings=built_in.spellings | spoken | users.spellings | ours.spellings,
        remarks=built_in.remarks + users.remarks,
        text_test_gap=built_in.text_test_gap,
    )


def _transcript(tokenizer: Tokenizer, vocabulary: Vocabulary, rows: int, longest: int) -> Sample | None:
    cues = _TRANSCRIPT_CUES[-1:] if rows == _ENGLISH_ONLY_ROWS else _TRANSCRIPT_CUES
    if not all(cue in vocabulary.added for cue in cues):
        return None
    ids = tuple(tokenizer.encode("".join(cues) + SPOKEN_WORDS, framed=False))
    fits = len(cues) < len(ids) <= longest and max(ids) < rows
    return Sample("the built-in speech", ids, range(len(cues), len(ids))) if fits else None


def _further(
    texts: Mapping[str, Prompt], tokenizer: Tokenizer, template: ChatTemplate, rows: int, longest: int
) -> Samples:
    """A chat that the model has no working template for is read as plain text."""
    made = encode_prompts(texts, tokenizer, template, rows, longest)
    labels = {sample.label for sample in made.prompts}
    plain = {label: str(text) for label, text in texts.items() if label not in labels}
    rest = encode_prompts(plain, tokenizer, template, rows, longest) if plain else Samples()
    return Samples(prompts=made.prompts + rest.prompts, spellings=made.spellings | rest.spellings)


def _random_ids(count: int, rows: int, length: int) -> list[Sample]:
    drawn = np.random.default_rng(1).integers(max(rows, 1), size=(count, length)).tolist()
    return [Sample("random token ids", tuple(ids)) for ids in drawn]


def _built_in(tokenizer: Tokenizer, template: ChatTemplate | None, rows: int, longest: int) -> Samples:
    samples, texts = Samples(), [sample for sample in _texts(tokenizer) if sample.ids]
    if not texts:
        raise NoTokenizer("the tokenizer gives no tokens for English text")
    if any(token >= rows for sample in texts for token in sample.ids):
        raise NoTokenizer("the tokenizer gives ids that the embedding has no row for")
    try:
        if template:
            texts.append(_chat(tokenizer, template, rows, min(longest, _MAX_CHAT_TOKENS)))
    except TemplateError as problem:
        samples.remarks.append(f"The chat template was not tried: {problem}.")
        samples.text_test_gap = f"the chat template could not be tried: {problem}"
    if unfit := _why_unfit_for_english(tokenizer):
        texts = [sample.cut(longest if sample.is_chat else _UNSCORED_TOKENS) for sample in texts]
        samples.text_test_gap = unfit
    samples.built_in = [sample if len(sample.ids) <= longest else sample.cut(longest) for sample in texts]
    if not (samples.text_test_gap or any(sample.scored for sample in samples.built_in)):
        samples.text_test_gap = f"the model takes only {longest:,} tokens, which is too few for the built-in texts"
    samples.spellings = tokenizer.spellings({token for sample in samples.built_in for token in sample.ids})
    return samples


def _why_unfit_for_english(tokenizer: Tokenizer) -> str | None:
    ids = tokenizer.encode(_SENTENCE, framed=False)
    read_back = tokenizer.decode(ids, strict=True)
    if "littlegirl" in read_back.lower():
        return f"the tokenizer loses the spaces between words, and gives back {read_back[:40]!r}"
    if len(_SENTENCE) < _MIN_CHARACTERS_PER_TOKEN * len(ids):
        return "the tokenizer has no tokens for English words, as one for DNA or for bytes has none"
    if "little girl" not in read_back.lower():
        return f"the tokenizer does not keep English text, and gives back {read_back[:40]!r}"
    return None


def encode_prompts(
    prompts: Mapping[str, Prompt], tokenizer: Tokenizer, template: ChatTemplate, rows: int, longest: int
) -> Samples:
    """A prompt that cannot be encoded is left out, and the others are still run."""
    samples, problems = Samples(), []
    for label, prompt in in_steps("Tokenizing", prompts.items(), len(prompts)):
        try:
            ids, segments, is_cut = encode_prompt(prompt, longest, tokenizer, template)
        except (NoTokenizer, TemplateError) as problem:
            step = "written as a chat" if isinstance(problem, TemplateError) else "tokenized"
            problems.append(f"{label} cannot be {step}: {problem}")
            continue
        if not ids or max(ids) >= rows:
            problems.append(f"{label} has {'a token that the embedding has no row for' if ids else 'no tokens'}")
            continue
        samples.prompts.append(Sample(label, ids, is_chat=isinstance(prompt, Chat), segments=segments))
        if is_cut:
            samples.cut_prompts.append(label)
    samples.prompts_problem = next(iter(problems), None)
    if samples.cut_prompts:
        samples.remarks.append(f"Only the first {longest:,} tokens of {some(samples.cut_prompts)} were run.")
    samples.spellings = tokenizer.spellings({token for sample in samples.prompts for token in sample.ids})
    return samples


def _texts(tokenizer: Tokenizer) -> Iterator[Sample]:
    yield _scored("the built-in sentence", tokenizer, _SENTENCE, skipped=0.15)
    yield _scored("the built-in repeated phrase", tokenizer, f"{_PHRASE} {_PHRASE}", skipped=0.6)
    for text in _FIRST_TOKENS:
        yield Sample(f"the built-in prompt {text!r}", tuple(tokenizer.encode(text)))


def _scored(label: str, tokenizer: Tokenizer, text: str, skipped: float) -> Sample:
    """Special tokens are not scored, and neither is the first `skipped` share, which no model could predict."""
    ids, unframed = tokenizer.encode(text), tokenizer.encode(text, framed=False)
    start = next((index for index in range(len(ids)) if ids[index : index + len(unframed)] == unframed), 0)
    first_scored = start + max(round(skipped * len(unframed)), 1)
    return Sample(label, tuple(ids), range(first_scored, min(start + len(unframed), len(ids))))


def _chat(tokenizer: Tokenizer, template: ChatTemplate, rows: int, longest: int) -> Sample:
    """The conversation up to the end of the answer, which is scored."""
    chat = Chat([{"role": "user", "content": _QUESTION}, {"role": "assistant", "content": _PHRASE}])
    before = template.render(chat).rpartition(_PHRASE)[0]
    if _QUESTION not in before:
        raise TemplateError("it leaves the messages out")
    ids, _, is_cut = tokenizer.encode_within(longest, before + _PHRASE, framed=False)
    if max(ids, default=0) >= rows:
        raise TemplateError("it has a token that the embedding has no row for")
    if is_cut:
        raise TemplateError(f"it adds more than {longest} tokens")
    answer_tokens = len(tokenizer.encode(_PHRASE, framed=False)) - 1
    return Sample("the built-in chat", ids, range(max(len(ids) - answer_tokens, 1), len(ids)), is_chat=True)
