"""A language model that no longer predicts text, or that gives NaN even in float32."""

from collections.abc import Iterator

from dtype_lint.collect.facts import Facts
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
            yield from _judge(facts, model, seen.predictions)


def _judge(facts: Facts, model: Model, predictions: list[Prediction]) -> Iterator[Finding]:
    rule, best = facts.rule("garbled-output"), min(predictions, key=lambda prediction: prediction.rank)
    limit = rule.threshold("rank")
    if best.rank <= limit:
        return
    if max(prediction.spread for prediction in predictions) < rule.threshold("flat-logits"):
        outcome = "untrained"
    elif model.vocabulary.chat_template and not any(prediction.is_chat for prediction in predictions):
        outcome = "chat-not-tried"
    else:
        outcome = "quantized" if any(weight.scheme for weight in model.weights) else "plain"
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
