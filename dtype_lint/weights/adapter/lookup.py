"""Finding a base's weight from the name that the loaded model gives it, which is the name that an adapter uses."""

from collections import defaultdict
from collections.abc import Iterable

from dtype_lint.weights.config_names import layer_name
from dtype_lint.weights.weight import Weight

# transformers adds, drops and reorders these at the start of a name as it loads a checkpoint.
_OUTER_PARTS = frozenset(
    {"model", "transformer", "language_model", "text_model", "vision_model", "bert", "roberta", "deberta", "gpt_neox"}
)
# What a second PeftModel, torch.compile and DistributedDataParallel put before a name.
_TRAINING_WRAPPERS = frozenset({"base_model", "_orig_mod", "module"})
# Parts of a name as checkpoints store them, and as transformers 5 renames them. They are applied in this order.
_RENAMED = {
    "block_sparse_moe": "mlp",
    "gamma": "weight",
    "beta": "bias",
    "embed_out": "lm_head",
    "encoder.layer": "layers",
    "attention.attention.query": "attention.q_proj",
    "attention.attention.key": "attention.k_proj",
    "attention.attention.value": "attention.v_proj",
    "attention.output.dense": "attention.o_proj",
    "intermediate.dense": "mlp.fc1",
    "output.dense": "mlp.fc2",
}


class Lookup:
    def __init__(self, weights: Iterable[Weight], model_types: Iterable[str]) -> None:
        self._outer_parts = _OUTER_PARTS.union(model_types)
        self._names: dict[object, list[str]] = defaultdict(list)
        for weight in weights:
            self.add(weight.name)
            if weight.skip_reason and weight.name != f"{weight.module}.weight":
                self.add(weight.name, f"{weight.module}.weight")

    def add(self, name: str, alias: str | None = None) -> None:
        for key in self._keys(alias or name):
            self._names[key].append(name)

    def find(self, name: str) -> str | None:
        """The stored weight's name. A looser match counts only where a single weight has it."""
        candidates = (self._names.get(key, []) for key in self._keys(name))
        return next((names[0] for names in candidates if len(names) == 1), None)

    def misplaced_prefix(self, name: str, *, may_be_renamed: bool, needs_head: bool) -> tuple[str, str] | None:
        """How the name starts and how it should start, if `find` accepts it but PEFT would match it with no module."""
        written, stored = name.split("."), (self.find(name) or name).split(".")
        is_wrapped = stored[0] in self._outer_parts
        while written and stored and written[-1] == stored[-1]:
            del written[-1], stored[-1]
        if not _TRAINING_WRAPPERS.intersection(written) <= set(stored):
            return ".".join(written), ".".join(stored)
        # transformers moves the parts of a model with towers about, and renames the insides of some other models.
        if may_be_renamed or len(stored) > 1 or not self._outer_parts.issuperset(stored):
            return None
        # A class with a head keeps the model under one name, which a checkpoint of the bare model does not have.
        is_right = written == stored or (len(written) == 1 and not is_wrapped) or not (written or needs_head)
        return None if is_right else (".".join(written), ".".join(stored))

    def _keys(self, name: str) -> list[object]:
        renamed = f".{name}."
        for old, new in _RENAMED.items():
            renamed = renamed.replace(f".{old}.", f".{new}.")
        parts = renamed[1:-1].split(".")
        keys: list[object] = [name, tuple(part for part in parts if part not in self._outer_parts)]
        return [*keys, ("layer", layer)] if (layer := layer_name(".".join(parts))) else keys
