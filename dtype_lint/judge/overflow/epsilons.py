"""Epsilons that are zero in fp16, where one of the probe's inputs then gave NaN or Inf."""

from collections.abc import Iterator

from dtype_lint.collect.facts import Facts
from dtype_lint.results.findings import Finding
from dtype_lint.util.globs import keep_fp32_flags


def check(facts: Facts) -> Iterator[Finding]:
    for result in facts.probes.values() if facts.target.is_narrow else ():
        keep = [module or "*" for module in result.epsilon_failures]
        for module, place in result.epsilon_failures.items():
            yield facts.rule("epsilon-underflow").finding(
                "zero",
                module,
                value=place.value,
                keep_fp32=keep,
                cause=f"{place.input}, at {place.token}" if place.token else place.input,
                flags=keep_fp32_flags(keep),
            )
