"""Refusing a config that asks for far more than the checkpoint holds, before building it takes hours."""

import itertools
import math
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from dtype_lint.observe.probe.failures import CannotProbe
from dtype_lint.weights.resolve import Model

_LAYER_COUNT = re.compile(r"(?!max_)(\w+_)?(layers|n_layer|depths?|blocks)")
_ROW_COUNT = re.compile(r"(\w+_)?(num|n)_(\w+_)?(labels|classes|experts|heads|codebooks|groups|quantizers|stages)")
# Anything below these is built in a moment, and running it then names the tensors that are missing.
_FEW_LAYERS = 256
_FEW_ROWS = 1 << 16
_FEW_MODULES = 10_000
_FEW_VALUES = 1 << 27
_MODULES_PER_TENSOR = 8


def check_counts(model: Model) -> None:
    """Config classes make lists of these lengths, so this comes before the config is parsed."""
    tensors = model.component.tensors.values()
    # Each layer needs a tensor, and each label, expert or head needs at least a row.
    most_layers = max(_FEW_LAYERS, len(tensors))
    most_rows = max(_FEW_ROWS, len(tensors), *(size for tensor in tensors if tensor.nbytes for size in tensor.shape))
    for section in model.component.sub_configs():
        for key, value in section.items():
            if _LAYER_COUNT.fullmatch(key):
                most = most_layers
            elif _ROW_COUNT.fullmatch(key):
                most = most_rows
            else:
                continue
            counts = value if isinstance(value, list) else [value]
            for count in counts:
                if isinstance(count, int) and count > most:
                    raise CannotProbe(
                        f"the config sets {key} to {count:,}, far more than the {len(tensors):,} stored tensors supply"
                    )


@contextmanager
def limited_modules(model: Model) -> Iterator[None]:
    """Stops the building of a model, whichever key of the config made it too large."""
    tensors = len(model.component.tensors)
    most, made, builder = _FEW_MODULES + _MODULES_PER_TENSOR * tensors, itertools.count(), threading.current_thread()

    def count(*_: Any) -> None:
        if threading.current_thread() is builder and next(made) > most:
            raise CannotProbe(
                f"the config describes over {most:,} modules, far more than the {tensors:,} stored tensors supply"
            )

    with torch.nn.modules.module.register_module_module_registration_hook(count):
        yield


def check_sizes(module: torch.nn.Module, model: Model) -> None:
    most = max(_FEW_VALUES, 2 * sum(math.prod(weight.shape) for weight in model.weights))
    for name, tensor in itertools.chain(module.named_parameters(), module.named_buffers()):
        if tensor.numel() > most:
            raise CannotProbe(
                f"the config gives {name} the shape {list(tensor.shape)}, which is larger than the whole checkpoint"
            )
