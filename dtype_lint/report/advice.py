"""The words for the advice before quantizing."""

import json
from collections.abc import Iterator

from dtype_lint.report.reference import figure_lines
from dtype_lint.report.summary import CODE, Row
from dtype_lint.results.advice import QuantizationAdvice, RankedModules
from dtype_lint.util.text import printable, ratio

HEADING = "Advice before quantizing"
_MAX_SHOWN = 20


def advice_rows(advice: QuantizationAdvice) -> Iterator[Row]:
    yield Row("error", f"{expected_error(advice)} These are estimates, and do not affect the verdict.")
    if advice.outputs:
        yield Row("outputs", "\n".join(figure_lines(advice.outputs, "before quantizing")))
    remark = printable(advice.remark or "")
    if advice.ranked_by == "activations":
        basis = "By each module's share of the error added to the residual stream, from the run's activations, "
        basis += f"with inputs quantized as well as weights{f'; {remark}' if remark else ''}."
    else:
        basis = f"By the error of the weights alone, because {remark}."
    yield Row("ranking", basis if advice.ranking else f"{basis} No module stands out.")
    for rank, entry in enumerate(advice.ranking[:_MAX_SHOWN], 1):
        yield Row(f"no. {rank}", printable(_describe(entry)))
    cost = f"The quantized checkpoint would take about {size_in_words(advice.quantized_bytes)}."
    if advice.ranking:
        more = advice.extra_bytes / advice.quantized_bytes
        cost += f" Leaving out the ranked modules adds {size_in_words(advice.extra_bytes)} ({more:.1%})."
    yield Row("size", cost)
    if advice.llm_compressor_ignore:
        ignore = f"ignore={json.dumps(advice.llm_compressor_ignore)}"
        yield Row("ignore", f"For llm-compressor, as an argument of QuantizationModifier:\n{CODE}{ignore}")
        entries = f'[{{"quantizer_name": name, "enable": False}} for name in {json.dumps(advice.modelopt_ignore)}]'
        yield Row(
            "ignore", f'For ModelOpt, before mtq.quantize(model, config, ...):\n{CODE}config["quant_cfg"] += {entries}'
        )


def expected_error(advice: QuantizationAdvice) -> str:
    return (
        f"Quantizing would change the median matrix by {advice.median_error:.1%}, "
        f"and the worst, {printable(advice.worst_module)}, by {advice.worst_error:.1%}."
    )


def _describe(entry: RankedModules) -> str:
    first, *others = entry.modules
    parent = first.rpartition(".")[0] + "."
    facts = [] if entry.share is None else [f"{entry.share:.1%} of the error"]
    facts.append(f"weights change by {entry.weight_error:.1%}")
    if entry.input_error is not None and entry.input_outlier is not None:
        facts[-1] += f", inputs by {entry.input_error:.1%}"
        facts.append(f"largest input {ratio(entry.input_outlier)} the typical one")
    return f"{', '.join([first, *(name.removeprefix(parent) for name in others)])}: {'; '.join(facts)}"


def size_in_words(count: int) -> str:
    for unit, name in ((1e9, "GB"), (1e6, "MB")):
        if count >= unit:
            return f"{count / unit:,.1f} {name}"
    return f"{count / 1e3:,.1f} kB"
