"""Blocks and matrices that the rest of their layer cannot work without. They are found even if all layers lack them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from dtype_lint.judge.files.structure.fault import HeaderFacts, StructureFault
from dtype_lint.judge.files.structure.outline import Parts
from dtype_lint.knowledge.anatomy import anatomy
from dtype_lint.weights.place import module_of

_ATTENTION_INPUTS = ("q_proj", "k_proj", "v_proj")


def check(facts: HeaderFacts, layers: Mapping[str, Parts]) -> Iterator[StructureFault]:
    """`layers` are those of one stack, by name."""
    parts_of_all_layers = {part for parts in layers.values() for part in parts}
    without_output = _attention_without_output(parts_of_all_layers)
    for layer, parts in layers.items():
        yield from without_companions(facts, layer, parts)
        yield from _norms_without_blocks(facts, layer, parts, parts_of_all_layers)
        for block in without_output:
            if f"{block}.q_proj.weight" in parts:
                yield _companion(facts, f"{layer}.{block}.o_proj", _ATTENTION_INPUTS)


def without_companions(facts: HeaderFacts, holder: str, parts: Iterable[str]) -> Iterator[StructureFault]:
    """Such as a gate_proj and an up_proj with no down_proj. `holder` names the layer or the experts."""
    for block, leaves in _leaves_by_block(parts).items():
        for *others, needed in anatomy().companions:
            # Another module may do the job under a different name.
            other_modules = leaves - {*others, "o_proj", "out_proj"}
            if needed not in leaves and leaves.issuperset(others) and not other_modules:
                yield _companion(facts, ".".join(filter(None, (holder, block, needed))), others)


def _companion(facts: HeaderFacts, module: str, others: Iterable[str]) -> StructureFault:
    rule = facts.rule("missing-weight")
    return StructureFault(rule.finding("companion", module, tensor=f"{module}.weight", others=" and ".join(others)))


def _leaves_by_block(parts: Iterable[str]) -> dict[str, set[str]]:
    blocks = defaultdict(set)
    for part in parts:
        block, _, leaf = module_of(part).rpartition(".")
        if part.endswith(".weight") and "norm" not in leaf:
            blocks[block].add(leaf)
    return blocks


def _attention_without_output(parts: set[str]) -> list[str]:
    """Blocks of only Q, K and V. The output projection has many names, so any other module nearby may be it."""
    blocks = _leaves_by_block(parts)
    others = {name.partition(".")[0] for name in blocks} - {*anatomy().mlp_blocks}
    is_alone = len(others) == 1 and not any(name.startswith(f"{min(others)}.") for name in blocks)
    return [name for name in others if is_alone and blocks.get(name) == {*_ATTENTION_INPUTS}]


def _norms_without_blocks(
    facts: HeaderFacts, layer: str, parts: Parts, parts_of_all_layers: set[str]
) -> Iterator[StructureFault]:
    known = anatomy()
    mixer_norm, mlp_norm = (
        next((norm for norm in norms if f"{norm}.weight" in parts), None)
        for norms in (known.norms_before_mixer, known.norms_before_mlp)
    )
    if not (mixer_norm and mlp_norm):
        return
    children = {part.partition(".")[0] for part in parts}
    blocks = {name for name in children if "norm" not in name and name not in (mixer_norm, mlp_norm)}
    for what, norm, usual_names, other_blocks in (
        ("attention block", mixer_norm, known.mixer_blocks, known.mlp_blocks),
        ("MLP", mlp_norm, known.mlp_blocks, known.mixer_blocks),
    ):
        if blocks.issubset(other_blocks):
            stored = (name for name in usual_names if any(part.startswith(f"{name}.") for part in parts_of_all_layers))
            block = f"{layer}.{next(stored, usual_names[0])}"
            rule = facts.rule("missing-weight")
            yield StructureFault(rule.finding("norm-without-block", block, what=what, layer=layer, norm=norm))
