"""The ops that start a flow."""

from typing import Literal

import numpy as np

from dtype_lint.flow.bounds.images import processor_pixels
from dtype_lint.flow.bounds.measures import ColumnPeaks
from dtype_lint.flow.bounds.value import UNKNOWN, Pixels, Value
from dtype_lint.flow.graph import Instance, Node
from dtype_lint.flow.ops.base import Absorbs, BoundContext, Find, NeededShapes, Op, RunContext, ScalingRule, Width
from dtype_lint.flow.ops.linear import Affine
from dtype_lint.flow.pattern.step import ConfigKey, Count, TensorName, TensorNames, ValueName, listed, walk
from dtype_lint.flow.rows import CannotRun, Rows, Tokens, require
from dtype_lint.weights.ends import is_tied
from dtype_lint.weights.weight import Weight


class Input(Op):
    """The start of a flow that is bounded and not run: patches of `pixels` in [0, 1] with the colour innermost, of an
    `image` as the processor normalizes it, or `any` vectors."""

    takes_input = False

    input: Literal["pixels", "image", "any"]

    @property
    def can_grow(self) -> bool:
        return False

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """The range of the pixels."""
        if self.input == "image":
            return Value(pixels=processor_pixels(context.instance.model.component))
        return Value(pixels=Pixels() if self.input == "pixels" else None)

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        assert context.input_rows is not None
        return Rows(context.input_rows, context.tokens)


class HiddenState(Op):
    """In a `draft`, the output of the model's last norm, with so many channels. Each row is that of the token before
    the one that the draft's `embedding` gives."""

    takes_input = False

    hidden_state: Count

    @property
    def can_grow(self) -> bool:
        return False

    def width(self, node: Node, given: list[Width | None]) -> Width | None:
        return Width(self.hidden_state)

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        if context.input_rows is None:
            raise CannotRun("only a draft layer is given the model's last hidden state")
        require(context.input_rows.shape[1] == self.hidden_state, "the model's last hidden state has another width")
        return Rows(context.input_rows, context.tokens)


class Embedding(Op):
    """A row of a table, or of one of a list of tables, with `outputs` channels. The row is chosen by what `of` names:
    `tokens`, `positions`, `segments` or `decoder_tokens`. `first` is the row of the first position, or the token that a
    decoder starts with. Positions can be counted `along` the rows of a named value.
    `replaced_if` lists config keys, such as `vision_config`, which mean that other vectors can
    enter here."""

    noun = "embedding"
    takes_input = False
    streams_weights = True

    embedding: TensorName | TensorNames
    replaced_if: list[ConfigKey] = []
    of: Literal["tokens", "decoder_tokens", "positions", "segments"] = "tokens"
    first: int = 0
    along: ValueName | None = None
    outputs: Count | None = None

    def tensor_names(self) -> list[str]:
        return listed(self.embedding)

    def operands(self) -> list[str]:
        return listed(self.along)

    def can_be_replaced(self, instance: Instance) -> bool:
        return instance.settings.stated(*self.replaced_if) is not None

    def attach(self, node: Node, instance: Instance, find: Find) -> None:
        # Tied tables are sometimes stored under each of their names.
        tables = [weight for weights in find(self.tensor_names()) for weight in weights]
        node.weights = tables or self._tied_head(instance, find)

    def _tied_head(self, instance: Instance, find: Find) -> list[Weight]:
        """A tied table may be stored under the head's name alone. transformers ties in either direction."""
        if is_tied(instance.model.component) is False:
            return []
        for step, _ in walk(instance.pattern.flow, branches=True):
            is_head = isinstance(step, Affine) and set(listed(step.tied_to)) & set(self.tensor_names())
            if is_head and (stored := find(step.tensor_names())):
                return stored[0]
        return []

    def width(self, node: Node, given: list[Width | None]) -> Width | None:
        if self.outputs:
            return Width.promised(self.outputs, node.size_basis)
        return Width(node.weights[0].shape[-1]) if node.weights and node.weights[0].shape else None

    def needed_shapes(self, node: Node, given: Width | None, output: Width | None) -> NeededShapes:
        for table in node.weights:
            if output and len(table.shape) == 2:
                yield table, (Width(table.shape[0]), output)

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """The column's largest magnitude, which is tight."""
        widths = {weight.shape[-1:] for weight in node.weights}
        if len(widths) > 1 or widths == {()}:
            return UNKNOWN
        peak, rows = context.measure(node, "columns", node.weights, lambda: ColumnPeaks(node.weights)).copy()
        bound = np.full_like(peak, np.inf) if self.can_be_replaced(context.instance) else peak
        return Value(bound, attained=peak, rows=rows if len(node.weights) == 1 else None)

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        table = node.weights[0]
        tokens = given[0].tokens if given else context.tokens
        if self.of == "decoder_tokens":
            tokens = Tokens(tokens.samples, self.first)
        if len(table.shape) == 2 and table.shape[1] and 0 <= self.first < table.shape[0]:
            ids = tokens.positions + self.first if self.of == "positions" else tokens.ids
            if self.of == "segments":
                # A model with one type of token, as RoBERTa is, is not told which text of a pair a token is from.
                ids = tokens.segments * (table.shape[0] > 1)
            if ids.max() < table.shape[0]:
                return Rows(context.table_rows(table, ids), tokens)
        raise CannotRun(f"{table.name} has no row for each of the {self.of.replace('_', ' ')}")

    def scaling(self, node: Node) -> ScalingRule:
        return Absorbs()
