"""Faults that the tensors' names show: a wrapper's part in them, and half of a low-rank pair."""

import re
from collections.abc import Iterator

from dtype_lint.judge.files.structure.embedding_and_head import class_named
from dtype_lint.judge.files.structure.fault import HeaderFacts, StructureFault
from dtype_lint.knowledge.anatomy import anatomy
from dtype_lint.util.text import natural_key
from dtype_lint.weights.place import module_of
from dtype_lint.weights.resolve import Model


def wrapped(facts: HeaderFacts, model: Model) -> StructureFault | None:
    wrapper = re.compile(rf"(?<![^.])(?:{'|'.join(anatomy().wrapper_parts)})\.")
    if not any(wrapper.search(model.local(weight.key)) for weight in model.weights):
        return None
    local = {name: model.local(name) for name in model.component.tensors}
    wrapper_in = {name: match[0] for name, local_name in local.items() if (match := wrapper.search(local_name))}
    architecture = class_named(model, [r"\w+"])
    if not wrapper_in or not architecture:
        return None
    first = min(wrapper_in, key=natural_key)
    # A model may have a module of its own that is named `module` or `base_model`, beside others.
    if len(wrapper_in) < len(local) and not wrapper_in[first].startswith("_"):
        return None
    finding = facts.rule("missing-weight").finding(
        "wrapped",
        module_of(first),
        tensor=first,
        count=len(wrapper_in),
        part=wrapper_in[first].rstrip("."),
        expected=wrapper.sub("", local[first]),
        architecture=architecture,
    )
    return StructureFault(finding)


def unpaired(facts: HeaderFacts, model: Model) -> Iterator[StructureFault]:
    names = [name for name in model.component.tensors if "lora" in name]
    for pair in anatomy().low_rank_pairs:
        for half, other_half in (pair, pair[::-1]):
            # Some methods have several matrices on one side, such as lora_B0 and lora_B1.
            paired_stems = {name.rpartition(other_half)[0] for name in names if other_half in name}
            for name in names:
                stem, separator, rest = name.rpartition(half)
                if separator and stem not in paired_stems and rest[:1] in ("", "."):
                    absent = stem + other_half + rest
                    yield StructureFault(
                        facts.rule("missing-weight").finding("low-rank", module_of(absent), tensor=absent, partner=name)
                    )
