"""The words for how far the weights and the outputs are from the reference's."""

from dtype_lint.results.findings import ReferenceSummary, WeightSummary
from dtype_lint.results.outputs import OutputSummary
from dtype_lint.util.text import counted, listing, printable, some

_LONG_TOKENS = 500


def weights_in_words(weights: WeightSummary) -> str:
    if not weights.compared:
        return "no weight could be compared"
    sentences = [f"{counted(weights.compared, 'weight')} compared, {weights.identical:,} identical"]
    if weights.median_error is not None:
        sentences.append(f"The median error of the quantized ones is {weights.median_error:.1%}")
    if weights.worst:
        sentences.append(f"The largest error is {weights.worst.error:.1%}, in {printable(weights.worst.module)}")
    if weights.rescaled:
        sentences.append(f"Factors that cancel each other were allowed for in {counted(weights.rescaled, 'weight')}")
    if weights.stream_factor:
        sentences.append(f"The residual stream was multiplied by {weights.stream_factor:.3g}")
    if weights.rotated:
        sentences.append("The model was rotated, so its other weights cannot be matched")
    return ". ".join(sentences) + "."


def outputs_by_model_in_words(reference: ReferenceSummary) -> list[str]:
    """A line for each model that was compared."""
    if by_model := reference.outputs_by_model:
        return [f"{printable(model)}: {outputs_in_words(outputs)}" for model, outputs in by_model.items()]
    return [outputs_in_words(reference.outputs)] if reference.outputs else []


def distance_in_words(outputs: OutputSummary) -> str:
    if outputs.kl_divergence is None:
        distance = printable(f"{outputs.compared_values} differ by {outputs.hidden_state_error:.1%}")
    else:
        error = f" ± {outputs.kl_standard_error:.2g}" if _is_long(outputs) and outputs.kl_standard_error else ""
        distance = f"KL divergence {outputs.kl_divergence:.3g}{error}"
    return ", and ".join(filter(None, (distance, outputs.agreement_in_words)))


def distance_and_count(outputs: OutputSummary) -> str:
    noun = {"logits": "token", "embeddings": "text"}.get(
        outputs.kind or "", "token" if outputs.kl_divergence else "output"
    )
    return f"{distance_in_words(outputs)}, on {counted(outputs.tokens, noun)}"


def tail_and_perplexity(outputs: OutputSummary, other: str) -> str | None:
    """`other` names the model that it was compared with. A short text says too little about either figure."""
    if not _is_long(outputs) or outputs.kl_99th_percentile is None:
        return None
    words = f"99% of tokens stay under {outputs.kl_99th_percentile:.3g}"
    if outputs.perplexity and outputs.reference_perplexity:
        words += f"; perplexity {outputs.perplexity:,.1f}, and {outputs.reference_perplexity:,.1f} {other}"
    return words


def _is_long(outputs: OutputSummary) -> bool:
    return outputs.tokens >= _LONG_TOKENS


def outputs_in_words(outputs: OutputSummary) -> str:
    if outputs.not_compared:
        return printable(f"not compared: {outputs.not_compared}")
    parting = f"; the residual streams part at {outputs.parts_at}" if outputs.parts_at else ""
    way = "transformers" if outputs.compared_by == "probe" else "numpy"
    way += f" with {listing(outputs.rounded)}" if outputs.rounded else ""
    tail = f"; {words}" if (words := tail_and_perplexity(outputs, "in the reference")) else ""
    return printable(f"{distance_and_count(outputs)} of {some(outputs.inputs, 2)}, run in {way}{tail}{parting}")


def figure_lines(outputs: OutputSummary, other: str) -> list[str]:
    return [distance_and_count(outputs), *filter(None, [tail_and_perplexity(outputs, other)])]
