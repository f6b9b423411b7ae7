"""`target_parameters`: a LoRA on a stack of experts, which the base may store stacked or one expert at a time."""

from collections.abc import Sequence
from itertools import count, takewhile
from typing import NamedTuple

from dtype_lint.checkpoint.header import Tensor
from dtype_lint.weights.adapter.merged_weight import LowRank
from dtype_lint.weights.adapter.plan import Plan
from dtype_lint.weights.weight import Weight

# In the order in which transformers' modules declare them, since PEFT wraps a module once for each in that order.
# With each come the sets of one expert's weights whose rows transformers may join to make it.
_PARAMETERS = {
    "gate_up_proj": (("gate_proj", "up_proj"), ("w1", "w3")),
    "gate_proj": (("gate_proj",),),
    "up_proj": (("up_proj",),),
    "down_proj": (("down_proj",), ("w2",)),
}


class _Stack(NamedTuple):
    name: str
    # Each stored weight, with its expert (None for the whole stack) and the row at which it begins in that expert.
    weights: list[tuple[Weight, int | None, int]]
    shape: tuple[int, ...]


def apply_to_experts(plan: Plan, module: str, pairs: Sequence[tuple[Tensor, Tensor]]) -> None:
    """`pairs` has the innermost LoRA first."""
    leaves = [leaf for leaf in _PARAMETERS if plan.lora.targets_parameter(f"{module}.{leaf}")]
    stacks = [stack for leaf in leaves if (stack := _stack(plan, module, leaf))]
    if leaves and not stacks and not any("expert" in name for name in plan.weights):
        plan.absent(pairs[0][0], f"{module}.{leaves[0]}")
        return
    if len(stacks) != len(pairs) or any(len(stack.shape) != 3 for stack in stacks):
        plan.skip(pairs[0][0], "it is not known which of the base's weights target_parameters names")
        return
    matched = list(zip(stacks, pairs, strict=True))
    # Which side of a stack is the input depends on the model and on PEFT's version. One that is not square shows it.
    shown = (a.shape[1] == stack.shape[1] for stack, (a, _) in matched if stack.shape[1] != stack.shape[2])
    is_gpt_oss = "gpt_oss" in plan.base.component.model_types()
    transposed = next(shown, not stacks[0].weights[0][0].scheme if is_gpt_oss else None)
    for stack, (a, b) in matched:
        experts, rank = stack.shape[0], plan.lora.rank(stack.name)
        change = (experts, a.shape[1], b.shape[0]) if transposed else (experts, b.shape[0], a.shape[1])
        if not a.shape[0] == b.shape[1] == rank * experts:
            plan.mismatch("rank", a, a=list(a.shape), b=list(b.shape), rank=f"{rank} for each of {experts} experts")
        elif change != stack.shape:
            plan.mismatch("shape", a, stored=list(change), name=stack.name, needed=list(stack.shape))
        elif transposed is None:
            plan.skip(a, "the experts are square, so it is not known which way round the LoRA goes")
        else:
            for weight, expert, row in stack.weights:
                update = LowRank(a, b, plan.lora.scaling(stack.name), transposed, experts, expert, row)
                plan.updates[weight.name].append(update)


def _stack(plan: Plan, module: str, leaf: str) -> _Stack | None:
    name = f"{module}.{leaf}"
    if stacked := plan.find(name) or plan.find(f"{name}.weight"):
        return _Stack(name, [(stacked[0], None, 0)], stacked[0].shape)
    for parts in _PARAMETERS[leaf]:
        found = ([each for part in parts for each in plan.find(f"{module}.{n}.{part}.weight")] for n in count())
        experts = list(takewhile(bool, found))
        shapes = {weight.shape for weights in experts for weight in weights}
        if len(shapes) == 1 and len(shape := shapes.pop()) == 2 and all(len(own) == len(parts) for own in experts):
            placed = [(each, n, place * shape[0]) for n, own in enumerate(experts) for place, each in enumerate(own)]
            return _Stack(name, list(placed), (len(experts), len(parts) * shape[0], shape[1]))
    return None
