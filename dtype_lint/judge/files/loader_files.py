"""Files that a loader needs and cannot use, and an index that disagrees with its shards."""

from collections.abc import Iterator

from dtype_lint.checkpoint.checkpoint import IndexFault
from dtype_lint.collect.facts import Facts
from dtype_lint.judge.files.structure.fault import milder
from dtype_lint.judge.files.structure.layer_counts import is_draft
from dtype_lint.knowledge.model_files import model_files
from dtype_lint.results.findings import Finding
from dtype_lint.util.text import some
from dtype_lint.weights.place import module_of
from dtype_lint.weights.resolve import Model


def check(facts: Facts) -> Iterator[Finding]:
    # The copies of a model share the other files of their folder.
    file_faults = (
        fault for model in facts.models for fault in (*model.component.file_faults, *model.vocabulary.faults)
    )
    for kind, file, cause in dict.fromkeys(file_faults):
        yield facts.rule("unusable-file").finding(kind, subject=file, derived_from=[file], file=file, cause=cause)
    for fault in (*facts.index_faults, *(fault for model in facts.models for fault in _beyond_one_file(facts, model))):
        finding = facts.rule("index-mismatch").finding(
            fault.kind,
            module_of(fault.name),
            tensor=fault.name or None,
            subject="" if fault.name else fault.file,
            derived_from=[] if fault.name else [fault.file],
            index=fault.index_file,
            file=fault.file,
        )
        engine = facts.deployment.engine
        is_unaffected = engine in model_files().unaffected_engines.get(fault.kind, ())
        yield milder(finding, f"{engine} loads it all the same.") if is_unaffected else finding


def _beyond_one_file(facts: Facts, model: Model) -> Iterator[IndexFault]:
    """transformers reads no index if model.safetensors is there. It has no use for a draft layer."""
    component, weights = model.component, model.component.weight_set
    if component.config and weights.stem == "model" and weights.index and weights.whole_file in component.files:
        loaded = {weights.whole_file, *(facts.merge.adapter.component.files if facts.merge else ())}
        needed = (weight for weight in model.weights if not (model.is_draft(weight) or is_draft(weight.module)))
        if others := {weight.tensor.file for weight in needed} - loaded:
            yield IndexFault("beyond-one-file", weights.index, "", some(sorted(others)))
