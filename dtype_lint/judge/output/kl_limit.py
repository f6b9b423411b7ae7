"""The user's own limit on the KL divergence, from --max-kl."""

from collections.abc import Iterator

from dtype_lint.collect.facts import Facts
from dtype_lint.judge.questions import may_predict_text
from dtype_lint.results.causes import ANY_SUBJECT
from dtype_lint.results.findings import MAX_KL, Finding, Skipped
from dtype_lint.results.outputs import OutputSummary
from dtype_lint.weights.resolve import Model


def check_reference(facts: Facts) -> Iterator[Finding]:
    for model in facts.models:
        yield from _judge(facts, model, "measured", facts.reference.outputs(model) if facts.reference else None)


def check_prediction(facts: Facts) -> Iterator[Finding]:
    for model in facts.models:
        yield from _judge(facts, model, "predicted", predicted_outputs(facts, model))


def predicted_outputs(facts: Facts, model: Model) -> OutputSummary | None:
    seen = facts.observations.get(model)
    return seen.deep.predicted.get(facts.target) if seen and seen.deep else None


def why_no_divergence(facts: Facts) -> str | None:
    """Why the limit could not be held against anything. A target that quantizes nothing is not asked to predict one."""
    if facts.max_kl is None or not (facts.reference or (facts.is_deep and facts.target.element)):
        return None
    # The other models of a source, such as a VAE, have no logits to hold the limit against.
    models = [model for model in facts.models if may_predict_text(facts, model)]
    reasons = [_why_none_for(facts, model) for model in models or facts.models]
    return next(filter(None, reasons), None) if models or all(reasons) else None


def gaps(facts: Facts) -> Iterator[Skipped]:
    if reason := why_no_divergence(facts):
        yield Skipped(MAX_KL, f"no KL divergence could be measured: {reason}")


def _why_none_for(facts: Facts, model: Model) -> str | None:
    serving, is_quantized = facts.servings.get(model), any(weight.scheme for weight in model.weights)
    predicts = facts.is_deep and facts.target.element and not is_quantized
    measured = [predicted_outputs(facts, model)] if predicts else []
    measured += [facts.reference.outputs(model)] if facts.reference else []
    if not measured:
        return "the model is quantized already, so give its original with --reference"
    for outputs in measured:
        if outputs is None:
            return facts.not_run.get(model) or "the model was not run to its end"
        if outputs.kl_divergence is None:
            return outputs.not_compared or "the model gives no logits over a vocabulary"
    if serving and serving.unknown:
        return f"the model was not run as it is served: {serving.unknown}"
    return None


def _judge(facts: Facts, model: Model, outcome: str, outputs: OutputSummary | None) -> Iterator[Finding]:
    if facts.max_kl is None or outputs is None or (outputs.kl_divergence or 0) <= facts.max_kl:
        return
    error = outputs.kl_standard_error
    yield facts.rule("kl-limit").finding(
        outcome,
        model.component.prefix.rstrip("/"),
        value=outputs.kl_divergence,
        limit=facts.max_kl,
        count=outputs.tokens,
        derived_from=[ANY_SUBJECT],
        format=facts.target.name,
        error="" if error is None else f", with a standard error of {error:.2g}",
    )
