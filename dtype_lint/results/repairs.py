"""Repairs as data. `check` words its advice from them, and `fix` carries them out."""

from typing import Any, Literal

from msgspec import Struct


class Stripes(Struct, frozen=True):
    """A part of a fused tensor: the positions p along `axis` for which start <= p % period < stop."""

    axis: int
    period: int
    start: int
    stop: int


class _Edit(Struct, frozen=True, tag_field="edit", omit_defaults=True):
    pass


class Multiply(_Edit, frozen=True, tag="multiply"):
    """Each value v becomes (v + offset) * factor - offset."""

    tensor: str
    factor: float
    # For a norm that multiplies by 1 + weight. The result is stored as float32, since 16 bits would round it badly.
    offset: float = 0.0
    stripes: Stripes | None = None
    # How to read a tensor that is stored as U8.
    read_as: str | None = None


class MultiplyField(_Edit, frozen=True, tag="multiply-field"):
    """Multiply one number in a tensor that holds JSON text, as the state of bitsandbytes does."""

    tensor: str
    key: str
    factor: float


class Invert(_Edit, frozen=True, tag="invert"):
    """Each value becomes its reciprocal."""

    tensor: str


class SetValues(_Edit, frozen=True, tag="set-values"):
    """Replace the values at these positions of the flattened tensor."""

    tensor: str
    positions: list[int]
    values: list[float]
    read_as: str | None = None


class Rename(_Edit, frozen=True, tag="rename"):
    """Every other edit uses the old name."""

    tensor: str
    to: str


class AddTensor(_Edit, frozen=True, tag="add"):
    """A new small tensor, in the file that holds the tensor `beside`."""

    tensor: str
    dtype: str
    shape: list[int]
    values: list[float]
    beside: str


class SetJson(_Edit, frozen=True, tag="set-json"):
    """Set one key of a JSON file. `path` leads to it from the top."""

    file: str
    path: list[str]
    value: Any


class EstimateBlockScales(_Edit, frozen=True, tag="estimate-block-scales"):
    """Replace each NaN or Inf among a weight's block scales."""

    tensor: str


class EstimateInputScale(_Edit, frozen=True, tag="estimate-input-scale"):
    """Give a weight an input scale, in place of one that is missing or unusable."""

    tensor: str
    # The tensor that holds the weight's codes.
    weight: str


class ShareGlobalScale(_Edit, frozen=True, tag="share-global-scale"):
    """Give an NVFP4 global scale and its siblings one value, and change their block scales to make up for it."""

    tensor: str
    siblings: list[str]


class Recalibrate(_Edit, frozen=True, tag="recalibrate"):
    """Set a scale of activations from the values that reach it. Others that misfit like it are set too."""

    tensor: str
    # The linear layer whose input it scales, or the attention module whose queries, keys or values it does.
    module: str
    kind: Literal["input", "q", "k", "v"]


# The values of these depend on data that a check does not keep. `fix` reads it, and turns them into the other edits.
Estimate = EstimateBlockScales | EstimateInputScale | ShareGlobalScale | Recalibrate
Edit = Multiply | MultiplyField | Invert | SetValues | Rename | AddTensor | SetJson | Estimate


class Repair(Struct, frozen=True, kw_only=True):
    """Edits that belong together, and that remove one or more findings."""

    # rescale: the model computes the same function with smaller values.
    # correction: the files are made to say what the weights mean.
    # estimate: a lost value is replaced by a likely one. It needs --unsafe-fixes.
    kind: Literal["rescale", "correction", "estimate"]
    # What it does, as an instruction.
    summary: str
    edits: list[Edit]
    # For an estimate: where its values come from, and the error that they add.
    basis: str = ""
    added_error: str = ""
    # What else changes for those who use the model.
    remarks: list[str] = []
    # For a rescale: whether the value that the language head reads changes, so that no other head would fit.
    changes_last_hidden_state: bool = False
