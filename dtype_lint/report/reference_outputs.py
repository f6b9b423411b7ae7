"""The words for how far the outputs are from the reference's."""

from dtype_lint.results.findings import ReferenceSummary
from dtype_lint.results.outputs import OutputSummary
from dtype_lint.util.text import counted, printable, some


def outputs_of_each(reference: ReferenceSummary) -> list[str]:
    """A line for each model that was compared."""
    if by_model := reference.outputs_by_model:
        return [f"{printable(model)}: {outputs_in_words(outputs)}" for model, outputs in by_model.items()]
    return [outputs_in_words(reference.outputs)] if reference.outputs else []


def outputs_in_words(outputs: OutputSummary) -> str:
    if outputs.not_compared:
        return printable(f"not compared: {outputs.not_compared}")
    if outputs.kl_divergence is None:
        measured = f"{outputs.compared_values} differ by {outputs.hidden_state_error:.1%}"
    else:
        measured = (
            f"KL divergence {outputs.kl_divergence:.3g}, and {outputs.top_token_agreement:.0%} of top tokens agree"
        )
    parting = f"; the residual streams part at {outputs.parts_at}" if outputs.parts_at else ""
    count = counted(outputs.tokens, "output" if outputs.kl_divergence is None else "token")
    way = "transformers" if outputs.compared_by == "probe" else "numpy"
    return printable(f"{measured}, on {count} of {some(outputs.inputs, 2)}, run in {way}{parting}")
