"""The weights that give an image or audio tower's features, which take the place of token embeddings."""

from fnmatch import fnmatchcase

from dtype_lint.flow import ops
from dtype_lint.flow.graph import Instance, Node
from dtype_lint.knowledge.repairs import repair_facts
from dtype_lint.weights.weight import Weight


def tower_outputs(instance: Instance, embedding: Node) -> list[Weight] | str:
    """Empty for a model of text alone. A string says why they cannot be found."""
    assert isinstance(embedding.op, ops.Embedding)
    if instance.settings.stated(*embedding.op.replaced_if) is None:
        return []
    model = instance.model
    kind = model.component.config.get("model_type")
    endings = repair_facts().tower_outputs.get(str(kind))
    if endings is None:
        return f"a tower's features enter the residual stream, and the layer that gives them is not known for {kind}"
    others = set(model.weights) - instance.weights
    found = [weight for weight in model.weights if weight in others and _is_named(model.local(weight.module), endings)]
    if not any(_is_named(model.local(weight.module), endings[:1]) for weight in found):
        return f"a tower's features enter the residual stream, and there is no {endings[0]} that gives them"
    unread = next((weight for weight in found if not weight.has_values), None)
    return f"{unread.name} cannot be decoded" if unread else found


def _is_named(module: str, endings: list[str]) -> bool:
    return any(fnmatchcase(f".{module}", f"*.{ending}") for ending in endings)
