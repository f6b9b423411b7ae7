"""`target_parameters`: a LoRA on a stack of experts, which the base may store stacked or one expert at a time."""

from collections.abc import Sequence
from itertools import count, takewhile
from typing import NamedTuple

from dtype_lint.checkpoint.header import Tensor
from dtype_lint.weights.adapter.merged_weight import LowRank
from dtype_lint.weights.adapter.plan import Plan
from dtype_lint.weights.weight import Weight

# In the order in which transformers' modules declare them, since PEFT wraps a module once for each in that order.
# The values are the names that one expert's weights may be stored under. transformers joins their rows.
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
        by_number = (
            [weight for part in parts for weight in plan.find(f"{module}.{number}.{part}.weight")] for number in count()
        )
        experts = list(takewhile(bool, by_number))
        shapes = {weight.shape for weights in experts for weight in weights}
        if len(shapes) == 1 and len(shape := shapes.pop()) == 2 and set(map(len, experts)) == {len(parts)}:
            placed: list[tuple[Weight, int | None, int]] = [
                (weight, number, index * shape[0])
                for number, weights in enumerate(experts)
                for index, weight in enumerate(weights)
            ]
            return _Stack(name, placed, (len(experts), len(parts) * shape[0], shape[1]))
    return None
