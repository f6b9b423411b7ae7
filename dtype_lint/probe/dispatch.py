"""Running each op of a forward pass in float32, with its weights fetched on demand."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from dtype_lint.probe.lockstep import Fetch, Request
from dtype_lint.probe.observer import MATMULS, Call, Observer
from dtype_lint.probe.places import Places
from dtype_lint.probe.tensors import NARROW_DTYPES, Lazy, Narrow

_CASTS = ("to", "type_as", "_to_copy")


def _map(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, list | tuple):
        return (
            [_map(item, change) for item in value]
            if isinstance(value, list)
            else tuple(_map(item, change) for item in value)
        )
    if isinstance(value, dict):
        return {key: _map(item, change) for key, item in value.items()}
    return change(value)


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def _floats(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, torch.Tensor) and leaf.is_floating_point()]


def _declared_dtype(op: str, arguments: list[Any]) -> torch.dtype | None:
    """The dtype that torch would have given the op's float outputs."""
    for argument in arguments:
        if isinstance(argument, torch.dtype):
            return argument
    tensors = [argument for argument in arguments if isinstance(argument, torch.Tensor)]
    if op in _CASTS:
        return tensors[-1].dtype
    floats = [tensor for tensor in tensors if tensor.is_floating_point()]
    if op.endswith(("_as", "_norm")) or op.startswith(("new_", "index", "masked_", "scatter")):
        floats = floats[:1]
    dtypes = {tensor.dtype for tensor in [tensor for tensor in floats if tensor.dim()] or floats}
    return dtypes.pop() if len(dtypes) == 1 else None


class Float32Mode(TorchDispatchMode):
    """Needs inference mode, in which ops such as `linear` and attention arrive whole."""

    def __init__(self, fetch: Fetch, places: Places, observer: Observer, head: torch.nn.Module | None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._fetch = fetch
        self._places = places
        self._observer = observer
        self._head = head

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        op, kwargs = func.overloadpacket.__name__, kwargs or {}
        arguments = list(leaves((args, kwargs)))
        declared = _declared_dtype(op, arguments)
        if args and isinstance(args[0], Lazy) and (still_lazy := self._keep_lazy(op, args, declared)) is not None:
            return still_lazy
        piecewise = args[1] if op == "linear" else args[0] if op == "embedding" else None
        piecewise = piecewise if isinstance(piecewise, Lazy) and piecewise.dim() == 2 else None
        held_args, held_kwargs = _map((args, kwargs), lambda leaf: leaf if leaf is piecewise else self._unwrap(leaf))
        inputs = [tensor for tensor in _floats((held_args, held_kwargs)) if tensor is not piecewise]
        target = kwargs.get("out", args[0] if args else None) if func._schema.is_mutable else None
        written = self._unwrap(target) if isinstance(target, torch.Tensor) and target.is_floating_point() else None
        if written is not None:
            self._observer.before_write(written, inputs)

        if piecewise is not None:
            result = self._linear(*held_args) if op == "linear" else self._embedding(*held_args[:2])
        else:
            result = func(*held_args, **held_kwargs)
        if op in _CASTS and result is held_args[0] and declared != args[0].dtype:
            result = result.clone()  # a real cast copies, and later writes must not reach the original
        if op == "index" and len(held_args[1]) == 1:
            self._places.note_gather(held_args[0], held_args[1][0])

        is_narrow = (target.dtype if isinstance(target, torch.Tensor) else declared) in NARROW_DTYPES
        outputs = _floats(result)
        is_view = (
            written is None
            and outputs
            and any(outputs[0].untyped_storage() is tensor.untyped_storage() for tensor in inputs)
        )
        if not is_view and not op.startswith(("empty", "new_empty")):

            def rerun(swap: Callable[[torch.Tensor], torch.Tensor]) -> list[torch.Tensor]:
                swapped = _map(
                    (held_args, held_kwargs), lambda leaf: swap(leaf) if isinstance(leaf, torch.Tensor) else leaf
                )
                return _floats(func(*swapped[0], **swapped[1]))

            weights = (leaf.source for leaf in arguments if isinstance(leaf, Lazy) and leaf.dim() > 1)
            narrow_inputs = [leaf.held for leaf in arguments if isinstance(leaf, Narrow)]
            weight = next(weights, None) if op in MATMULS else None
            self._observer.after(
                Call(op, inputs, narrow_inputs, outputs, is_narrow, weight, rerun), in_place=written is not None
            )
        if written is not None and result is written:
            return target
        if not is_narrow or declared is None:
            return result
        return _map(
            result,
            lambda leaf: (
                Narrow(leaf, declared) if isinstance(leaf, torch.Tensor) and leaf.is_floating_point() else leaf
            ),
        )

    def _unwrap(self, value: Any) -> Any:
        if isinstance(value, Narrow):
            return value.held
        if isinstance(value, Lazy):
            values = self._fetch(Request(value.source, None))
            return values if value.dtype in NARROW_DTYPES else values.to(value.dtype)
        if isinstance(value, torch.Tensor):
            return value.float() if value.dtype in NARROW_DTYPES else value
        return torch.float32 if isinstance(value, torch.dtype) and value in NARROW_DTYPES else value

    def _keep_lazy(self, op: str, args: Any, declared: torch.dtype | None) -> Lazy | None:
        weight = args[0]
        if op in (*_CASTS, "detach", "alias", "contiguous") and declared in (*NARROW_DTYPES, torch.float32):
            return Lazy(weight.source, declared)
        if op == "select" and args[1] == 0 and weight.source.expert:
            return Lazy(weight.source.expert(int(args[2]) % len(weight)), weight.dtype)
        return None

    def _linear(self, values: torch.Tensor, weight: Lazy, bias: torch.Tensor | None = None) -> torch.Tensor:
        source = weight.source
        pieces = source.pieces()
        is_head = self._places.frame.module is self._head and values.dim() == 3
        if len(pieces) == 1 and not is_head:
            return torch.nn.functional.linear(values, self._fetch(Request(source, pieces[0])), bias)
        flat = values.reshape(-1, values.shape[-1])
        # Logits can outweigh everything else, so of each one only the highest and the lowest are kept.
        output = torch.empty(2 if is_head else len(flat), len(weight))
        tokens = torch.empty(2, len(weight), dtype=torch.long)
        for start, stop in pieces:
            rows = self._fetch(Request(source, (start, stop)))
            part = torch.nn.functional.linear(flat, rows, None if bias is None else bias[start:stop])
            if is_head:
                output[0, start:stop], tokens[0, start:stop] = part.max(0)
                output[1, start:stop], tokens[1, start:stop] = part.min(0)
            else:
                output[:, start:stop] = part
        if is_head:
            self._places.logit_tokens = tokens
            return output[None]
        return output.reshape(*values.shape[:-1], -1)

    def _embedding(self, table: Lazy, ids: torch.Tensor) -> torch.Tensor:
        if ids.numel() and not 0 <= int(ids.min()) <= int(ids.max()) < len(table):
            raise IndexError(f"{table.source.name} has no row {int(ids.max())}")
        output = torch.empty(*ids.shape, table.shape[1])
        for start, stop in table.source.pieces():
            wanted = (ids >= start) & (ids < stop)
            if wanted.any():
                output[wanted] = self._fetch(Request(table.source, (start, stop), is_lookup=True))[ids[wanted] - start]
        return output
