"""A language model that no longer predicts text, or that gives NaN even in float32."""

from collections.abc import Iterator

from dtype_lint.checks.ran import trusted_runs
from dtype_lint.collect.facts import Facts
from dtype_lint.observe.prediction import Prediction
from dtype_lint.results.causes import ANY_SUBJECT
from dtype_lint.results.findings import Finding
from dtype_lint.weights.resolve import Model


def check(facts: Facts) -> Iterator[Finding]:
    for model in facts.models:
        probe = facts.probes.get(model)
        peaks = [run.non_finite for run in trusted_runs(facts) if run.instance.model == model]
        if peak := next(filter(None, [*peaks, probe and probe.non_finite]), None):
            yield facts.rule("garbled-output").finding(
                "non-finite", peak.module, channel=peak.channel, derived_from=[ANY_SUBJECT], cause=peak.cause
            )
        elif predictions := predictions_of(facts, model):
            yield from _judge(facts, model, predictions)


def predictions_of(facts: Facts, model: Model) -> list[Prediction]:
    probe = facts.probes.get(model)
    if probe and probe.predictions and not probe.is_stand_in:
        return probe.predictions
    return [each for run in trusted_runs(facts) if run.instance.model == model for each in run.predictions]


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
