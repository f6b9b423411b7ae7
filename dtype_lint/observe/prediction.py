"""How well a model predicted a text whose continuation is easy."""

import numpy as np
from msgspec import Struct

from dtype_lint.flow.rows import Sample
from dtype_lint.numerics.formats import Array


class Prediction(Struct, frozen=True):
    label: str
    is_chat: bool
    # The median rank of the true token among the model's candidates, where 1 is its first choice.
    rank: float
    vocabulary: int
    # The standard deviation of the logits.
    spread: float
    # A typical mistake: the ids before it, the true id and the model's first choice.
    context: tuple[int, ...]
    expected: int
    predicted: int
    # That mistake in words, for a prediction that was poor.
    mistake: str = ""
    # Only for a transcript: the best rank of the tokens that start it, whatever its language and its words.
    cue_rank: int | None = None


def judge_prediction(sample: Sample, logits: Array, *, predicts_next: bool, is_transcript: bool = False) -> Prediction:
    """`logits` is [tokens of the sample, vocabulary]."""
    positions = list(sample.scored)
    shift = 1 if predicts_next else 0
    rows = [logits[position - shift] for position in positions]

    def rank_at(position: int) -> int:
        # Ties count against the token, so that logits of all zeros predict nothing.
        row = logits[position - shift]
        return int(np.count_nonzero(row >= row[sample.ids[position]]))

    ranks = list(map(rank_at, positions))
    typical = int(np.argsort(ranks, kind="stable")[len(ranks) // 2])
    return Prediction(
        label=sample.label,
        is_chat=sample.is_chat,
        rank=float(np.median(ranks)),
        vocabulary=logits.shape[1],
        spread=float(np.median([row.std() for row in rows])),
        context=sample.ids[: positions[typical]],
        expected=sample.ids[positions[typical]],
        predicted=int(rows[typical].argmax()),
        cue_rank=min(map(rank_at, range(positions[0]))) if is_transcript else None,
    )
