"""Running each op of a forward pass in float32, with its weights fetched on demand."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch.nn.functional import linear
from torch.utils._python_dispatch import TorchDispatchMode

from dtype_lint.observe.probe.loading.sources import Source
from dtype_lint.observe.probe.loading.tensors import NARROW_DTYPES, LazyWeight, NarrowTensor
from dtype_lint.observe.probe.lockstep import Fetch, WeightRequest
from dtype_lint.observe.probe.watching import masks
from dtype_lint.observe.probe.watching.epsilons import flushed_epsilon
from dtype_lint.observe.probe.watching.observer import MATMULS, OpCall, ProbeObserver
from dtype_lint.observe.probe.watching.places import Places
from dtype_lint.observe.probe.watching.sketcher import Sketcher

_CASTS = ("to", "type_as", "_to_copy")
# How many logits are computed at a time.
_LOGIT_VALUES = 1 << 19


def _map(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, list):
        return [_map(item, change) for item in value]
    if isinstance(value, tuple):
        return tuple(_map(item, change) for item in value)
    if isinstance(value, dict):
        return {key: _map(item, change) for key, item in value.items()}
    return change(value)


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def _is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def _floats(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in leaves(value) if _is_float(leaf)]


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


class _DispatchedOp:
    """One op as the model called it, with its arguments still wrapped."""

    def __init__(self, func: Any, args: Any, kwargs: dict[str, Any]) -> None:
        self.func, self.args, self.kwargs = func, args, kwargs
        self.name: str = func.overloadpacket.__name__
        self._arguments = list(leaves((args, kwargs)))
        self.dtype = _declared_dtype(self.name, self._arguments)
        matrix = args[1] if self.name == "linear" else args[0] if self.name == "embedding" else None
        # The weight that is read a few rows at a time, and never whole.
        self.piecewise = matrix if isinstance(matrix, LazyWeight) and matrix.dim() == 2 else None
        target = kwargs.get("out", args[0] if args else None) if func._schema.is_mutable else None
        # The tensor that an in-place op writes to.
        self.target = target if isinstance(target, torch.Tensor) else None
        self.is_narrow = (self.dtype if self.target is None else self.target.dtype) in NARROW_DTYPES

    @property
    def narrow_inputs(self) -> list[torch.Tensor]:
        return [leaf.held for leaf in self._arguments if isinstance(leaf, NarrowTensor)]

    @property
    def weight(self) -> Source | None:
        """The weight matrix, if the op multiplies by one."""
        weights = (leaf.source for leaf in self._arguments if isinstance(leaf, LazyWeight) and leaf.dim() > 1)
        return next(weights, None) if self.name in MATMULS else None

    def wrap(self, result: Any) -> Any:
        """Give the float32 result the dtype that the model expects."""
        dtype = self.dtype
        if not self.is_narrow or dtype is None:
            return result
        return _map(result, lambda leaf: NarrowTensor(leaf, dtype) if _is_float(leaf) else leaf)


def _has_new_values(op: _DispatchedOp, inputs: list[torch.Tensor], outputs: list[torch.Tensor]) -> bool:
    """A view holds the values of its input, and `empty` holds whatever was in memory."""
    is_view = bool(outputs) and any(outputs[0].untyped_storage() is tensor.untyped_storage() for tensor in inputs)
    return not is_view and not op.name.startswith(("empty", "new_empty"))


def _rerun(func: Any, args: Any, kwargs: Any, swap: Callable[[torch.Tensor], torch.Tensor]) -> list[torch.Tensor]:
    args, kwargs = _map((args, kwargs), lambda leaf: swap(leaf) if isinstance(leaf, torch.Tensor) else leaf)
    return _floats(func(*args, **kwargs))


class Float32Mode(TorchDispatchMode):
    """Needs inference mode, in which ops such as `linear` and attention are not split into smaller ones."""

    def __init__(
        self,
        fetch: Fetch,
        places: Places,
        observer: ProbeObserver,
        head: torch.nn.Module | None,
        sketcher: Sketcher | None,
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._fetch = fetch
        self._places = places
        self._observer = observer
        self._head = head
        self._sketcher = sketcher

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        op = _DispatchedOp(func, args, kwargs or {})
        if (still_lazy := self._keep_lazy(op)) is not None:
            return still_lazy
        args, kwargs = _map((op.args, op.kwargs), lambda leaf: leaf if leaf is op.piecewise else self._unwrap(leaf))
        inputs = [tensor for tensor in _floats((args, kwargs)) if tensor is not op.piecewise]
        written = self._unwrap(op.target) if op.target is not None and op.target.is_floating_point() else None
        if written is not None:
            self._observer.before_write(written, inputs)
        is_mask = op.weight is None and masks.passes_on_a_mask(op.name, leaves((args, kwargs)), inputs)
        self._observer.see_norm_statistics(op.name, args, kwargs)
        result = self._compute(op, self._observer.as_served(op.name, op.weight, op.narrow_inputs, args), kwargs)
        outputs = _floats(result)
        if self._sketcher and op.name in ("linear", "addmm") and op.weight:
            self._sketch_linear(self._sketcher, op.name, op.weight, args, result)
        if is_mask:
            for output in outputs:
                masks.mark(output)
        elif written is not None:
            masks.unmark(written)
        if written is not None or _has_new_values(op, inputs, outputs):
            rerun = partial(_rerun, func, args, kwargs)
            in_fp16 = op.is_narrow or self._observer.is_in_fp16_norm
            epsilon = flushed_epsilon(op.name, leaves((args[1:], kwargs))) if in_fp16 and outputs else None
            call = OpCall(op.name, inputs, op.narrow_inputs, outputs, op.is_narrow, op.weight, epsilon, rerun)
            self._observer.after(call, in_place=written is not None)
        return op.target if written is not None and result is written else op.wrap(result)

    def _sketch_linear(self, sketcher: Sketcher, op: str, source: Source, args: Any, output: torch.Tensor) -> None:
        """The op is sketched and not its module, because a router's module goes on to choose the experts."""
        frame = self._places.frame
        # A weight that transformers merges or splits has other rows than the stored one that a pattern reads.
        if len(source.weights) != 1 or source.is_converted or source.expert_number is not None:
            return
        module = frame.name if frame.module is self._head else source.weights[0].module
        sketcher.see(module, "input", args[1] if op == "addmm" else args[0])
        has_bias = op == "addmm" or (len(args) > 2 and args[2] is not None)
        if has_bias or getattr(frame.module, "bias", None) is None:
            sketcher.see(module, "output", output)

    def _compute(self, op: _DispatchedOp, args: Any, kwargs: dict[str, Any]) -> Any:
        if op.piecewise is not None:
            return self._linear(*args) if op.name == "linear" else self._embedding(*args[:2])
        result = op.func(*args, **kwargs)
        if op.name in _CASTS and result is args[0] and op.dtype != op.args[0].dtype:
            return result.clone()  # A real cast copies, so later writes must not reach the original.
        if op.name == "index" and len(args[1]) == 1:
            self._places.note_gather(args[0], args[1][0])
        return result

    def _unwrap(self, value: Any) -> Any:
        if isinstance(value, NarrowTensor):
            return value.held
        if isinstance(value, LazyWeight):
            values = self._fetch(WeightRequest(value.source, None))
            return values if value.dtype in NARROW_DTYPES else values.to(value.dtype)
        if isinstance(value, torch.Tensor):
            # No op returns a real 16-bit tensor here, so this one is a constant of the model's code.
            return masks.mark(value.float()) if value.dtype in NARROW_DTYPES else value
        return torch.float32 if isinstance(value, torch.dtype) and value in NARROW_DTYPES else value

    def _keep_lazy(self, op: _DispatchedOp) -> LazyWeight | None:
        """Casting a weight, or selecting one expert from it, does not need its values yet."""
        if not (op.args and isinstance(weight := op.args[0], LazyWeight)):
            return None
        if op.name in (*_CASTS, "detach", "alias", "contiguous") and op.dtype in (*NARROW_DTYPES, torch.float32):
            return LazyWeight(weight.source, op.dtype)
        if op.name == "select" and op.args[1] == 0 and weight.source.expert:
            return LazyWeight(weight.source.expert(int(op.args[2]) % len(weight)), weight.dtype)
        return None

    def _linear(self, values: torch.Tensor, weight: LazyWeight, bias: torch.Tensor | None = None) -> torch.Tensor:
        if self._places.frame.module is self._head and values.dim() == 3 and self._places.whole_logits_from != 0:
            return self._extreme_logits(values.flatten(0, 1), weight.source, bias)
        source = weight.source
        pieces = source.pieces()
        if len(pieces) == 1:
            return linear(values, self._fetch(WeightRequest(source, pieces[0])), bias)
        output = torch.empty(*values.shape[:-1], len(weight))
        for start, stop in pieces:
            rows = self._fetch(WeightRequest(source, (start, stop)))
            output[..., start:stop] = linear(values, rows, None if bias is None else bias[start:stop])
        return output

    def _extreme_logits(self, values: torch.Tensor, source: Source, bias: torch.Tensor | None) -> torch.Tensor:
        """The logits of all tokens can take more memory than everything else, so most are dropped.

        Rows 0 and 1 hold the highest and the lowest logit of each vocabulary entry, over all tokens. Then come the
        whole logits of the last few tokens, whose predictions are judged.
        """
        whole = torch.arange(min(self._places.whole_logits_from or len(values), len(values)), len(values))
        output = torch.empty(2 + len(whole), source.shape[0])
        tokens = torch.empty(output.shape, dtype=torch.int32)
        tokens[2:] = whole[:, None]
        step = max(1, _LOGIT_VALUES // len(values))
        for start, stop in source.pieces():
            rows = self._fetch(WeightRequest(source, (start, stop)))
            for first in range(start, stop, step):
                columns = slice(first, min(first + step, stop))
                part = linear(values, rows[first - start :][:step], None if bias is None else bias[columns])
                output[0, columns], tokens[0, columns] = part.max(0)
                output[1, columns], tokens[1, columns] = part.min(0)
                output[2:, columns] = part[whole]
        self._places.logit_tokens = tokens
        return output[None]

    def _embedding(self, table: LazyWeight, ids: torch.Tensor) -> torch.Tensor:
        if ids.numel() and not 0 <= int(ids.min()) <= int(ids.max()) < len(table):
            raise IndexError(f"{table.source.name} has no row {int(ids.max())}")
        output = torch.empty(*ids.shape, table.shape[1])
        for start, stop in table.source.pieces():
            wanted = (ids >= start) & (ids < stop)
            if wanted.any():
                output[wanted] = self._fetch(WeightRequest(table.source, (start, stop), is_lookup=True))[
                    ids[wanted] - start
                ]
        return output
