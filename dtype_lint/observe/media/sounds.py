"""Sounds as a speech model takes them: as many and as long as its budget allows, each with a text for its decoder."""

import math
from collections.abc import Iterator
from itertools import chain, cycle, islice

import numpy as np

from dtype_lint.flow import ops
from dtype_lint.flow.graph import Node
from dtype_lint.flow.rows import Media, Sample
from dtype_lint.numerics.formats import Array
from dtype_lint.observe.media.request import MediaRequest
from dtype_lint.observe.media.waves import SILENCE, built_in_sounds, speech, vowels

# The fewest frames hold the built-in speech, and a little of each other sound.
_FEWEST_FRAMES, _FEWEST_DEEP = 300, 3
_NO_SOUND: Array = np.empty(0, np.float32)


def samples(request: MediaRequest) -> Iterator[Sample]:
    op = request.op
    assert isinstance(op, ops.Sound)
    frames, count = _frames_and_count(op, request)
    transcript = request.text().transcript if request.plan.reads_tokens else None
    spoken = speech(op.rate) if transcript else _NO_SOUND
    if spoken.size > frames * op.hop:
        transcript, spoken = None, _NO_SOUND
    built_in = islice(_built_in(spoken, op.rate, frames * op.hop), count)
    cut = "" if frames == op.sound else f", cut to {frames * op.hop / op.rate:.1f} s"
    sounds = chain(((label + cut, wave, frames) for label, wave in built_in), _users(op, request))
    for (label, wave, length), ids in zip(sounds, cycle(_texts(request, count))):
        media = Media(op.log_mel.of(wave, length), (length,), is_whole=length == op.sound)
        if transcript and request.purpose != "deep":
            yield Sample(label, (*transcript.ids, *ids)[: request.plan.longest_input], transcript.scored, media=media)
            transcript = None  # Only the first sound has the speech.
        else:
            yield Sample(label, ids, media=media)


def _built_in(spoken: Array, rate: int, length: int) -> Iterator[tuple[str, Array]]:
    """The first has some of each, and ends in silence as a short recording does. The others fill the whole length."""
    waves = {"the built-in vowels": vowels(rate), **built_in_sounds(rate)}
    share = (length - spoken.size) // len(waves)
    yield "the built-in mix of sounds", np.concatenate([spoken, *(wave[:share] for wave in waves.values())])
    yield SILENCE, waves.pop(SILENCE)
    yield from ((label, np.resize(wave, length)) for label, wave in waves.items())


def _users(op: ops.Sound, request: MediaRequest) -> Iterator[tuple[str, Array, int]]:
    length = op.sound * op.hop
    for label, piece in request.sounds.items():
        wave = piece.wave(op.rate)
        for start in range(0, max(wave.size - op.hop, 1), length):
            later = f", {start / op.rate:.1f} s further on" if start else ""
            yield label + later, wave[start : start + length], op.sound


def _texts(request: MediaRequest, count: int) -> list[tuple[int, ...]]:
    """With --deep, each sound gets its share of the further texts, as far as the decoder has room."""
    plan = request.plan
    if not plan.reads_tokens:
        return [()]
    made = request.text()
    texts = (request.purpose == "deep" and made.further) or made.built_in[:1]
    # The decoder puts this first, and Whisper's tokenizer does so too.
    starts = {
        node.op.first for node in plan.nodes if isinstance(node.op, ops.Embedding) and node.op.of == "decoder_tokens"
    }
    shares = [texts[first::count] for first in range(min(count, len(texts)))]
    joined = ([token for text in share for token in text.ids[text.ids[0] in starts :]] or [0] for share in shares)
    return [tuple(ids[: plan.longest_input]) for ids in joined]


def _frames_and_count(op: ops.Sound, request: MediaRequest) -> tuple[int, int]:
    """The length of the built-in sounds, and how many of them are run."""
    affordable = request.budget / _whole_cost(op, request.plan.nodes)
    if request.purpose == "deep":
        return op.sound, max(int(affordable), _FEWEST_DEEP)
    frames = max(int(affordable * op.sound), _FEWEST_FRAMES) if request.purpose == "short" else op.sound
    return min(math.ceil(frames / op.multiple) * op.multiple, op.sound), 1


def _whole_cost(op: ops.Sound, nodes: list[Node]) -> int:
    """The multiply-adds of the steps that depend on the sound alone."""
    heard: set[Node | None] = {node for node in nodes if node.op is op}
    rows, cost = op.sound // op.multiple or 1, 1
    for node in nodes:
        if node.inputs and heard.issuperset(node.inputs):
            heard.add(node)
            if isinstance(node.op, ops.Affine):
                cost += rows * sum(math.prod(weight.shape) for weight in node.weights)
                if any(isinstance(source.op, ops.Attention) for source in node.inputs if source):
                    cost += 2 * rows**2 * node.weights[0].matrix[1]
    return cost
