"""An adapter that does not fit its base, and faults in the adapter's own tensors."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from dtype_lint.collect.facts import Facts
from dtype_lint.collect.survey import Survey
from dtype_lint.judge.commands import command_line
from dtype_lint.judge.files.structure.combine import check_structure
from dtype_lint.judge.values import stored_values, zeros
from dtype_lint.results.findings import SEVERITIES, Finding
from dtype_lint.util.text import natural_key
from dtype_lint.weights.adapter.config import CONFIG_FILE, why_not_followed
from dtype_lint.weights.adapter.plan import AdapterMismatch
from dtype_lint.weights.place import module_of


def check(facts: Facts) -> Iterator[Finding]:
    """The wrong base gives the same mismatch in every layer, so each kind is one finding."""
    if facts.merge is None:
        return
    by_outcome: dict[str, list[AdapterMismatch]] = defaultdict(list)
    for mismatch in (*facts.merge.mismatches, *facts.merge.objections):
        by_outcome[mismatch.outcome].append(mismatch)
    for outcome, mismatches in by_outcome.items():
        first = min(mismatches, key=lambda mismatch: natural_key(mismatch.tensor))
        details: dict[str, str] = {**first.details, "base": facts.merge.base}
        yield facts.rule("adapter-mismatch").finding(
            outcome,
            module_of(first.tensor),
            tensor=None if first.tensor.endswith((CONFIG_FILE, ".safetensors")) else first.tensor,
            count=len(mismatches),
            **details,  # type: ignore[arg-type]
        )


def traced_to_adapter(facts: Facts, findings: Sequence[Finding]) -> list[Finding]:
    """A fault in one of the adapter's tensors is reported there, and not again in the weight that it is merged into."""
    if facts.merge is None:
        return list(findings)
    # Only the merged weights are cast or quantized.
    target = dataclasses.replace(facts.target, cast=None, element=None)
    alone = replace(facts, target=target, models=(facts.merge.adapter,), scans=facts.adapter_scans)
    traced = [*stored_values.check(alone), *zeros.check(alone), *check_structure(alone)]
    severities = {(finding.rule, finding.tensor): SEVERITIES.index(finding.severity) for finding in traced}
    sources = facts.merge.sources
    for finding in findings:
        in_adapter = (
            severities.get((finding.rule, name), len(SEVERITIES)) for name in sources.get(finding.tensor or "", ())
        )
        if all(severity > SEVERITIES.index(finding.severity) for severity in in_adapter):
            subjects = (finding.tensor or "", *finding.derived_from)
            further = dict.fromkeys(name for subject in subjects for name in sources.get(subject, ()))
            traced.append(replace(finding, derived_from=[*finding.derived_from, *further]))
    return traced


def how_to_merge(facts: Facts, survey: Survey) -> Iterator[str]:
    """The remark that tells how to check an adapter together with its base, where no --base was given."""
    for component in (model.component for model in facts.models if model.component.is_adapter):
        config = component.side_configs.get(CONFIG_FILE, {})
        # The suggested command would take such a name for an option.
        base = "" if component.base_name.startswith("-") else component.base_name
        named = f"The adapter's config gives {base} as its base. " if base else ""
        if reason := why_not_followed(config):
            yield f"{named}--base cannot merge this adapter: {reason}."
        else:
            command = command_line(
                "check", survey.checkpoint, facts.target, survey.setup, "--base", base or "BASE_MODEL"
            )
            yield f"{named}To check the merged model, run: {command}"
