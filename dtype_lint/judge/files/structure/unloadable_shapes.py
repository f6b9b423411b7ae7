"""Parameters that were saved with no values, or in a shape that cannot be loaded."""

from collections import defaultdict
from collections.abc import Iterator

from dtype_lint.checkpoint.header import Tensor
from dtype_lint.judge.files.structure.fault import HeaderFacts, StructureFault
from dtype_lint.knowledge.anatomy import anatomy, ends_in, has_part
from dtype_lint.knowledge.names import names
from dtype_lint.numerics.dtypes import DTYPES
from dtype_lint.util.text import natural_key
from dtype_lint.weights.place import module_of, place_of
from dtype_lint.weights.resolve import Model


def check(facts: HeaderFacts, model: Model) -> Iterator[StructureFault]:
    tensors = model.component.tensors
    without_values = [tensor for tensor in tensors.values() if 0 in tensor.shape and DTYPES[tensor.dtype].is_float]
    empty = list(_empty_matrices(model, without_values))
    for tensor in (tensor for tensor in without_values if tensor.shape == (0,)):
        weight = tensors.get(f"{module_of(tensor.name)}.weight")
        # A layer of width 0 has a weight of shape [0, n], and its bias is rightly empty.
        has_no_outputs = weight is not None and len(weight.shape) > 1 and weight.shape[0] == 0
        if not (has_no_outputs or ends_in(tensor.name, anatomy().markers) or names().is_buffer(tensor.name, 1)):
            empty.append(tensor.name)
    empty.sort(key=natural_key)
    for name in empty:
        stored = str(list(tensors[name].shape))
        yield StructureFault(
            facts.rule("empty-tensor").finding(
                "ungathered", module_of(name), tensor=name, count=len(empty), stored=stored, derived_from=empty[:1]
            )
        )


def _empty_matrices(model: Model, without_values: list[Tensor]) -> Iterator[str]:
    """A block that was pruned to width 0 has both a matrix with no rows and one with no columns, and is no fault."""
    layers: dict[str | None, list[Tensor]] = defaultdict(list)
    for tensor in without_values:
        if len(tensor.shape) == 2 and not ends_in(tensor.name, anatomy().markers):
            layers[place_of(tensor.name).layer_name].append(tensor)
    for matrices in layers.values():
        if len({tensor.shape.index(0) for tensor in matrices}) == 1:
            yield from (tensor.name for tensor in matrices if _names_a_matrix(model, tensor.name))


def flattened(facts: HeaderFacts, model: Model) -> Iterator[StructureFault]:
    if model.quantization.unsupported:
        return
    vectors = (weight for weight in model.weights if len(weight.shape) == 1 and not weight.scheme)
    flat = [weight for weight in vectors if weight.is_computed_with and _names_a_matrix(model, weight.key)]
    flat.sort(key=lambda weight: natural_key(weight.key))
    firsts = {weight.place.kind: weight.key for weight in reversed(flat)}
    for weight in flat:
        finding = facts.rule("shape-mismatch").finding(
            "flat",
            weight.module,
            tensor=weight.key,
            count=len(flat),
            stored=str(list(weight.shape)),
            derived_from=firsts.values(),
        )
        yield StructureFault(finding)


def _names_a_matrix(model: Model, tensor: str) -> bool:
    known, module = anatomy(), model.local(module_of(tensor))
    if not tensor.endswith(".weight") or has_part(module, [r"\w*norm\w*", r"ln_\w+"]):
        return False
    is_low_rank = has_part(module, [name for pair in known.low_rank_pairs for name in pair])
    return is_low_rank or ends_in(module, known.essential_modules + known.token_embeddings + known.heads)


def half_filled_bytes(facts: HeaderFacts, model: Model) -> Iterator[StructureFault]:
    """torch keeps F4 values in pairs along the last axis."""
    for tensor in model.component.tensors.values():
        if tensor.dtype == "F4" and tensor.shape and tensor.shape[-1] % 2:
            rule, stored = facts.rule("shape-mismatch"), str(list(tensor.shape))
            yield StructureFault(rule.finding("odd-fp4", module_of(tensor.name), tensor=tensor.name, stored=stored))
