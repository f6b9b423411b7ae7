"""A pattern that does not compute what transformers' implementation of the model does."""

from collections.abc import Iterator

from dtype_lint.collect.facts import Facts
from dtype_lint.flow.graph import Instance
from dtype_lint.results.findings import Finding
from dtype_lint.util.text import counted, number


def check(facts: Facts) -> Iterator[Finding]:
    rule = facts.rule("pattern-mismatch")
    for instance, comparison in facts.comparisons.items():
        if mismatch := comparison.mismatch:
            yield rule.finding(
                mismatch.side if mismatch.bound is None else "bound",
                mismatch.module,
                value=mismatch.value if mismatch.bound is not None else min(mismatch.value, 2),
                limit=rule.threshold("tolerance") if mismatch.bound is None else mismatch.bound,
                pattern=instance.pattern.id,
                side=mismatch.side,
                percent=f"{min(mismatch.value, 2):.0%}",
                measured=number(mismatch.value),
                allowed=number(mismatch.bound or 0),
            )


def remarks(facts: Facts) -> Iterator[str]:
    """How far each pattern that has no finding was tested."""
    for instance, comparison in facts.comparisons.items():
        pattern, modules = f"The {instance.pattern.id} pattern", counted(comparison.modules, "module")
        # The probe and the run give a VAE different images, and it has hardly any bounds.
        if comparison.mismatch or instance.model.component.diffusers_class in instance.pattern.model_types:
            continue
        if comparison.of == "values":
            yield f"{pattern} was compared with transformers on {modules}, and they agree."
        elif comparison.of == "bounds":
            why = "was run on other inputs" if instance in facts.runs else "was not run"
            yield f"{pattern} {why}, so only its bounds were compared with transformers. They hold on {modules}."
        elif facts.target.is_narrow or instance.pattern.exact:
            yield f"{pattern} could not be compared with transformers: {_why_not_compared(facts, instance)}."


def _why_not_compared(facts: Facts, instance: Instance) -> str:
    probe = facts.probes[instance.model]
    if probe.is_stand_in:
        return "the model has its own code"
    if not probe.inputs:
        return "the probe did not finish any input"
    if facts.target.is_narrow or instance in facts.runs:
        return "the probe measured none of its linear layers and norms on the same input"
    return "the pattern was not run, and it has bounds only under --target fp16"
