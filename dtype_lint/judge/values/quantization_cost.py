"""What a quantization target would cost the weights that are not quantized yet."""

from collections.abc import Iterator

from dtype_lint.collect.facts import Facts
from dtype_lint.numerics.formats import FP32
from dtype_lint.results.findings import Finding
from dtype_lint.scan.quantization import QuantizationLoss
from dtype_lint.util.text import counted
from dtype_lint.weights.weight import Weight


def check(facts: Facts) -> Iterator[Finding]:
    for weight, scan in facts.scans.items():
        loss = scan.losses.get(facts.target) if scan.losses else None
        if loss and not facts.keep_fp32.match(weight.name):
            yield from _judge(facts, weight, loss)


def _judge(facts: Facts, weight: Weight, loss: QuantizationLoss) -> Iterator[Finding]:
    name, leave = weight.tensor.name, [weight.module]
    peak_channel = weight.channel_of(loss.peak.row, loss.peak.col)
    if loss.scale is not None and loss.scale < FP32.min_normal:
        yield facts.rule("quantization-scale").finding(
            "denormal",
            weight.module,
            tensor=name,
            keep_unquantized=leave,
            value=loss.scale,
            limit=FP32.min_normal,
            amax=abs(loss.peak.value),
            target=facts.target.name,
        )
        return
    rule = facts.rule("quantization-error")
    limit = rule.threshold("median-row-error")
    if loss.median_error is not None and loss.median_error > limit:
        yield rule.finding(
            "outlier",
            weight.module,
            tensor=name,
            keep_unquantized=leave,
            channel=peak_channel,
            count=loss.lost_rows.count,
            value=loss.median_error,
            limit=limit,
            error=f"{loss.median_error:.0%}",
            amax=loss.peak.value,
            rows=counted(loss.live_rows, "row"),
            target=facts.target.name,
        )
        return
    whole_rows = loss.lost_rows.count > 0
    lost, live = (loss.lost_rows, loss.live_rows) if whole_rows else (loss.lost_blocks, loss.live_blocks)
    if lost.count:
        rule = facts.rule("quantization-underflow")
        yield rule.finding(
            "many" if lost.count >= live * rule.threshold("share") else "few",
            weight.module,
            tensor=name,
            keep_unquantized=leave,
            channel=weight.channel_of(lost.row, lost.col),
            count=lost.count,
            value=lost.value,
            units=counted(live, "row" if whole_rows else "block"),
            amax=loss.peak.value,
            target=facts.target.name,
        )
