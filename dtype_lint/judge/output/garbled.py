"""A language model that no longer predicts text, or that gives NaN even in float32."""

from collections.abc import Iterator, Sequence

from dtype_lint.collect.facts import Facts
from dtype_lint.observe.observation import Observation
from dtype_lint.observe.prediction import Prediction
from dtype_lint.results.causes import ANY_SUBJECT
from dtype_lint.results.findings import Finding
from dtype_lint.weights.resolve import Model


def check(facts: Facts) -> Iterator[Finding]:
    for model, seen in facts.observations.items():
        if peak := seen.non_finite:
            yield facts.rule("garbled-output").finding(
                "non-finite", peak.module, channel=peak.channel, derived_from=[ANY_SUBJECT], cause=peak.cause
            )
        elif seen.predictions:
            yield from _judge(facts, model, seen)


def is_damaged(facts: Facts, model: Model, predictions: Sequence[Prediction]) -> bool:
    """Whether these predictions are bad enough for a finding. A model that was never trained is not damaged."""
    return bool(predictions) and _outcome(facts, model, predictions) not in (None, "untrained")


def is_garbled(facts: Facts, model: Model, predictions: Sequence[Prediction]) -> bool:
    return is_damaged(facts, model, predictions) and _outcome(facts, model, predictions) != "damaged"


def is_deafened_by_rounding(facts: Facts, seen: Observation) -> bool:
    """A speech model that transcribes with nothing rounded has not lost its English."""
    rule = facts.rule("garbled-output")
    return any(text.cue_rank and text.rank > rule.threshold("rank") for text in seen.predictions) and any(
        text.rank <= rule.threshold("damaged-rank") for text in seen.unrounded_predictions
    )


def _outcome(facts: Facts, model: Model, predictions: Sequence[Prediction]) -> str | None:
    rule, rank = facts.rule("garbled-output"), min(prediction.rank for prediction in predictions)
    if (cue_rank := predictions[0].cue_rank) is not None:
        # A model that was tuned for another language may have lost its English, but not how a transcript starts.
        return "speech" if min(rank, cue_rank) > rule.threshold("rank") else None
    is_flat = max(prediction.spread for prediction in predictions) < rule.threshold("flat-logits")
    lacks_chat = model.vocabulary.chat_template and not any(prediction.is_chat for prediction in predictions)
    if rank <= rule.threshold("rank"):
        # An encoder-decoder that was only pretrained was never taught to repeat its input.
        is_excused = lacks_chat or is_flat or model.component.config.get("is_encoder_decoder")
        return "damaged" if rank > rule.threshold("damaged-rank") and not is_excused else None
    if is_flat:
        return "untrained"
    if lacks_chat:
        return "chat-not-tried"
    return "quantized" if any(weight.scheme for weight in model.weights) else "plain"


def _judge(facts: Facts, model: Model, seen: Observation) -> Iterator[Finding]:
    # Rounding that happens to improve a damaged model does not mend it.
    is_only_unrounded = seen.unrounded_predictions and not _outcome(facts, model, seen.predictions)
    predictions = seen.unrounded_predictions if is_only_unrounded else seen.predictions
    if is_deafened_by_rounding(facts, seen):
        predictions, outcome = seen.predictions, "rounded"
    elif (found := _outcome(facts, model, predictions)) is not None:
        outcome = found
    else:
        return
    if outcome != "damaged" and seen.unrounded_predictions and not _outcome(facts, model, seen.unrounded_predictions):
        outcome = "rounded"
    rule, best = facts.rule("garbled-output"), min(predictions, key=lambda prediction: prediction.rank)
    limit = rule.threshold("damaged-rank" if outcome == "damaged" else "rank")
    yield rule.finding(
        outcome,
        model.component.prefix.rstrip("/"),
        value=best.rank,
        limit=limit,
        derived_from=[ANY_SUBJECT],
        rank=f"{best.rank:,.0f}",
        vocabulary=f"{best.vocabulary:,}",
        text=best.label,
        mistake=best.mistake or f"It predicts token {best.predicted} in place of token {best.expected}",
    )
