"""What a reader must know beside a verdict: what it assumes, what was not tried, and which options did nothing."""

from collections.abc import Iterator

from dtype_lint.collect.engine import kept_by_engine
from dtype_lint.collect.facts import Facts
from dtype_lint.flow.bind import why_unmatched
from dtype_lint.flow.pattern.schema import Pattern
from dtype_lint.judge.deployment.hardware import fp16_caveats
from dtype_lint.judge.output.kl_limit import predicted_outputs
from dtype_lint.judge.overflow import pattern_mismatch
from dtype_lint.judge.questions import may_predict_text
from dtype_lint.observe.observation import Observation
from dtype_lint.util.text import counted, number, some
from dtype_lint.weights.weight import Weight


def not_tried(facts: Facts) -> str | None:
    if all(model.component.is_adapter for model in facts.models):
        return "this is an adapter, and it was not merged into its base model"
    chosen = [*facts.scans, *facts.unread]
    if facts.target.element and not any(weight.scheme or weight.is_quantizable for weight in chosen):
        return "there is no linear layer in 16 or 32 bits to quantize"
    stored = sorted({weight.scheme.name for weight in chosen if weight.scheme})
    if facts.target.scheme and stored and facts.target.scheme not in stored:
        return f"the weights are already quantized as {', '.join(stored)}, and only their own scales were checked"
    return None


def assumptions(facts: Facts) -> Iterator[str]:
    target = facts.target
    if target.is_narrow:
        yield from _fp16_assumptions(facts)
    elif target.computes:
        yield "Accuracy was not checked. Activations are checked for overflow only under fp16."
    elif any(predicted_outputs(facts, model) for model in facts.models):
        yield "The estimate is for rounding to nearest, with input scales that fit. Methods such as GPTQ can do better."
    else:
        yield "Only the range of weights and scales was checked, and not the model's accuracy."
    if target.element and not not_tried(facts) and not any(weight.scheme for weight in facts.scans):
        left = [weight.module for weight in facts.scans if _is_left_alone(weight)]
        if left:
            yield f"Only linear layers are quantized. Left as stored: {some(left, 2)}."
    is_untested = not (facts.runs_models or any(seen.predictions for seen in facts.observations.values()))
    if is_untested and any(may_predict_text(facts, model) for model in facts.models):
        yield "Whether the model still predicts text was not tested, so an export that gives gibberish could pass."
    for result in facts.probes.values():
        yield from result.assumptions
    if target.is_narrow:
        yield from dict.fromkeys(words for seen in _run_or_probed(facts) for words in seen.fp16_assumptions)
    if facts.keep_fp32.patterns:
        yield f"These modules run in fp32, as --keep-fp32 says: {', '.join(facts.keep_fp32.patterns)}."
    if any(model.component.is_adapter for model in facts.models):
        yield "The adapter was checked as it is stored, and not as merged into its base model."
    if facts.merge and any(weight.scheme and weight.key in facts.merge.sources for weight in facts.scans):
        yield "The adapter is added to the base's dequantized weights, and the sum is not quantized again."


def _run_or_probed(facts: Facts) -> list[Observation]:
    return [*facts.probes.values(), *facts.trusted_runs.values()]


def _is_left_alone(weight: Weight) -> bool:
    return weight.is_computed_with and len(weight.shape) > 1 and not weight.is_bias and not weight.is_quantizable


def _fp16_assumptions(facts: Facts) -> Iterator[str]:
    deployment, engine = facts.deployment, facts.deployment.engine_facts
    if facts.target.fp16_reason:
        yield f"The model computes in fp16, whatever its weights are stored in: {facts.target.fp16_reason}."
    caveats = fp16_caveats(facts)
    is_partly_fp16 = any(caveat.accumulates_in_fp16 for caveat in caveats)
    in_fp32 = ["the sums of unquantized matmuls" if is_partly_fp16 else "the sums of matmuls"]
    in_fp32 += [] if deployment.eager_attention else ["attention scores", "softmax"]
    in_norms = "the sums of norms" if deployment.fp16_norms else "norms"
    yield f"It assumes that {', '.join(in_fp32)} and {in_norms} are in fp32."
    yield from (caveat.says for caveat in caveats)
    if deployment.eager_attention:
        yield "Attention scores are in fp16 wherever the model's eager code has them so, as --attention eager says."
    if deployment.fp16_norms:
        yield "Norms square their input and add their epsilon in fp16, as --norms fp16 says."
    for modules in kept_by_engine(deployment, facts.models):
        assert engine is not None
        yield f"{engine.name} keeps {modules.what}. Other runtimes may not, and neither does model.half()."
    results = facts.observations.values()
    if any(result.inputs for result in facts.probes.values()) or any(result.deep for result in results):
        yield "Inputs that were not tried can give larger values."
    if harmless := [name for seen in results for name in seen.flushed_epsilons if name not in seen.epsilon_failures]:
        yield (
            f"An epsilon is zero in fp16 in {some([name or 'the model' for name in harmless], 2)}. "
            "No input that was tried relied on it, but one that does would give NaN or Inf."
        )
    if scores := [peak.value for result in results for peak in result.score_overflows.values()]:
        yield (
            f"Attention scores reach {number(max(scores))} in {counted(len(scores), 'layer')}, "
            "so eager attention would overflow. Use SDPA or FlashAttention."
        )


def remarks(facts: Facts) -> Iterator[str]:
    for result in facts.probes.values():
        yield from result.remarks
    if facts.target.is_narrow:
        yield from dict.fromkeys(words for seen in _run_or_probed(facts) for words in seen.fp16_remarks)
    unused = [result.unused_options for result in facts.probes.values() if result.inputs]
    for option in dict.fromkeys(option for options in unused for option in options):
        if all(option in options for options in unused):
            who = "this model takes no such input" if len(facts.models) == 1 else "no model that ran takes such input"
            yield f"{option} was not used: {who}."
    if facts.unused_files and not facts.probes:
        for option in sorted(set.intersection(*facts.unused_files.values())):
            yield f"{option} was not used: no part that was run takes such input. --probe runs more kinds of model."
    if facts.is_deep and not (facts.runs or (facts.reference and facts.probes)):
        yield "--deep was not used, because no pattern can run this model."
    elif facts.is_deep and facts.target.element and facts.runs and all(run.media for run in facts.runs.values()):
        yield "--deep predicts the loss from quantizing only for a model that starts from text."
    yield from dict.fromkeys(pattern_mismatch.remarks(facts))
    chosen = [*facts.scans, *facts.unread]
    for glob in facts.keep_fp32.unmatched(weight.name for weight in chosen):
        yield f"--keep-fp32 {glob} names no stored tensor."
    for modules, _ in facts.activation_amax:
        for glob in modules.unmatched(weight.name for weight in chosen if weight.scale("input")):
            yield f"--activation-amax {glob} names no module with an input scale."
    for rule in facts.rules.user.values():
        if isinstance(rule, Pattern) and (facts.target.is_narrow or rule.exact):
            yield from _pattern_remarks(facts, rule)


def _pattern_remarks(facts: Facts, pattern: Pattern) -> Iterator[str]:
    """What looks like a mistake in one of the user's patterns."""
    instance = next((instance for instance in facts.instances if instance.pattern.id == pattern.id), None)
    if instance is None:
        yield f"Your pattern {pattern.id} did not match: {why_unmatched(pattern, facts.models[0])}."
    elif unset := instance.settings.unset_keys():
        yield f"Your pattern {pattern.id} reads keys that neither the config nor its defaults have: {some(unset, 8)}."
