"""Faults that the tensors' names show: a wrapper's part in them, and half of a low-rank pair."""

import re
from collections.abc import Iterable, Iterator

from dtype_lint.flow.trust import custom_code, own_code
from dtype_lint.judge.files.structure.embedding_and_head import class_named
from dtype_lint.judge.files.structure.fault import HeaderFacts, StructureFault
from dtype_lint.knowledge.anatomy import anatomy
from dtype_lint.util.text import listing, natural_key
from dtype_lint.weights.place import module_of
from dtype_lint.weights.resolve import Model


def wrapped(facts: HeaderFacts, model: Model) -> StructureFault | None:
    """One finding for all the names that have parts which the model's class does not have."""
    architecture = class_named(model, [r"\w+"])
    if not architecture:
        return None
    # A large mixture has too many tensors to search each one, and its experts are all named alike.
    wrapper = _wrapper(model)
    if not any(wrapper.search(model.local(weight.key)) for weight in model.weights if not weight.place.expert):
        return None
    local = {name: model.local(name) for name in model.component.tensors}
    parts_in = {name: found for name, own in local.items() if (found := [part[0] for part in wrapper.finditer(own)])}
    first = min(parts_in, key=natural_key)
    parts = sorted({part.rstrip(".") for found in parts_in.values() for part in found})
    expected = wrapper.sub("", local[first])
    if len(parts) == 1 and parts[0] in _base_prefixes():
        outcome = "doubled"
    else:
        outcome = "wrapped" if all(re.fullmatch(_any_of(_training_parts()), part) for part in parts) else "misplaced"
    finding = facts.rule("missing-weight").finding(
        outcome,
        module_of(first),
        tensor=first,
        count=len(parts_in),
        part=listing(parts),
        expected=expected,
        architecture=architecture,
    )
    return StructureFault(finding)


def _wrapper(model: Model) -> re.Pattern[str]:
    """Matches the parts of this model's names that do not belong there, each with its dot."""
    known, component = anatomy().wrappers, model.component
    # A model may have a module of its own that is named `module` or `base_model`, beside others.
    parts = [
        f"^{part}"
        for part in known.outermost
        if all(re.match(rf"{part}\.", model.local(name)) for name in component.tensors)
    ]
    parts += known.anywhere
    if not own_code(component):
        parts += known.in_stock_models
    if not custom_code(component) and set(component.model_types()).isdisjoint(known.nested_model_types):
        parts += (rf"^{part}(?:\.{part})*(?=\.{part}\.)" for part in _base_prefixes())
        parts += (rf"{part}(?=\.{part}\.)" for part in known.never_repeated)
        parts.append(rf"language_model(?=\.(?:language_model\.)*{_any_of(anatomy().towers.modules)}\.)")
    return re.compile(rf"(?<![^.]){_any_of(parts)}\.")


def _base_prefixes() -> list[str]:
    return sorted({"model", *anatomy().base_prefixes.values()})


def _training_parts() -> list[str]:
    known = anatomy().wrappers
    return [*known.anywhere, *known.outermost, *known.in_stock_models]


def _any_of(patterns: Iterable[str]) -> str:
    return f"(?:{'|'.join(patterns)})"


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
