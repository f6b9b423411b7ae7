"""Linear layers."""

import math
from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np
from msgspec.structs import replace

from dtype_lint.flow.bounds.images import ordinary_patches
from dtype_lint.flow.bounds.measures import BiasValues, ImageResponse, Lengths, Responses, RowLengths
from dtype_lint.flow.bounds.value import UNKNOWN, Value, Witnesses, unbounded
from dtype_lint.flow.graph import Instance, Node
from dtype_lint.flow.ops.base import BoundContext, Find, NeededShapes, Op, RunContext, ScalingRule, Undoes, Width
from dtype_lint.flow.pattern.step import Count, TensorName, TensorNames, listed
from dtype_lint.flow.rows import CannotRun, Rows
from dtype_lint.numerics.formats import FP16, Array
from dtype_lint.scan.product import Product
from dtype_lint.weights.ends import is_tied
from dtype_lint.weights.weight import Weight

# Weight, gain and input are each rounded to fp16 before they meet. Where terms cancel, the result
# can be off by this share of the terms' own size.
_TERM_ROUNDING = 4 * 2.0 ** -(FP16.mantissa_bits + 1)


class Affine(Op):
    """A linear layer, a patch convolution, or the same layer of several experts, with `outputs` channels. Of a list of
    modules, the first that exists counts. `transposed` means that it is stored as inputs by outputs. `needs_bias` makes
    an absent bias a fault, and `bias` names one that is stored elsewhere. With `first_token` it reads only the first
    token of each input, as a pooler does. `final` marks an output of the model. A language head can be `tied_to` an
    embedding, and `predicts` the `next_token` or its `own_token`. With `groups`, so many stretches of the outputs each
    read their own stretch of the inputs. `ignores_bias` is for a module whose `.bias` is something else."""

    noun = "linear"
    takes_bias = True
    streams_weights = True

    affine: TensorName | TensorNames
    transposed: bool = False
    bias: TensorName | None = None
    tied_to: TensorName | TensorNames | None = None
    final: bool = False
    outputs: Count | None = None
    needs_bias: bool = False
    first_token: bool = False
    predicts: Literal["next_token", "own_token"] | None = None
    groups: Count = 1
    ignores_bias: bool = False

    @property
    def mixes_tokens(self) -> bool:
        return self.first_token

    @property
    def requires_bias(self) -> bool:
        return self.needs_bias

    def tensor_names(self) -> list[str]:
        return listed(self.affine)

    def attach(self, node: Node, instance: Instance, find: Find) -> None:
        if self.ignores_bias:
            node.biases = []
        node.biases += [bias for biases in find(listed(self.bias)) for bias in biases if bias not in node.biases]
        if not node.weights and is_tied(instance.model.component) is not False:
            node.weights = next(iter(find(listed(self.tied_to))), [])

    def is_stored_transposed(self, node: Node, given: Width | None) -> bool:
        if not node.weights or not node.weights[0].experts:
            return self.transposed
        # Releases of one family stack their experts either way round. Only a square matrix leaves it open.
        rows, columns = node.weights[0].shape[1:]
        if given and rows != columns and given.size in (rows, columns):
            return given.size == rows
        return self.transposed and not node.weights[0].key.endswith("_blocks")

    def width(self, node: Node, given: list[Width | None]) -> Width | None:
        if self.outputs:
            return Width.promised(self.outputs, node.size_basis)
        shape = linear_shape(node.weights[0], node.transposed) if node.weights else None
        return Width(shape[0]) if shape else None

    def needed_shapes(self, node: Node, given: Width | None, output: Width | None) -> NeededShapes:
        if given and output:
            given = given._replace(size=given.size // self.groups)
            for weight in node.weights:
                if linear_shape(weight, node.transposed) and (len(weight.shape) == 2 or weight.experts):
                    yield weight, (given, output) if node.transposed else (output, given)
            yield from ((bias, (output,)) for bias in node.biases if len(bias.shape) == 1)

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """For a row w with bias b, after a norm of n values with gain g and bias B: √n ‖w ∘ g‖ + |w·B + b|, where w ∘ g
        is centred for a LayerNorm. On pixels with centre c and radius r: |w·c + b| + |w|·r. Both are tight. On anything
        else, with bounds h: ‖w‖ ‖h‖ + |b|."""
        weights, biases, transposed, (source,) = node.weights, node.biases, node.transposed, given
        shapes = {linear_shape(weight, transposed) for weight in weights}
        shape = shapes.pop()
        if shapes or shape is None:
            return UNKNOWN
        outputs, inputs = shape
        if any(bias.shape[-1:] != (outputs,) for bias in biases):
            return unbounded(outputs)
        if source.peak is not None and source.peak.size != inputs * self.groups:
            return unbounded(outputs)
        if self.groups > 1:
            source = UNKNOWN if source.peak is None else Value(source.peak.reshape(self.groups, -1).max(axis=0))
        bias = context.measure(node, "bias", biases, lambda: BiasValues(biases))[0] if biases else np.zeros(outputs)
        # Over several experts, only magnitudes are known.
        has_one_bias = len(biases) <= 1 and all(len(tensor.shape) == 1 for tensor in biases)
        signed = has_one_bias and len(weights) == 1 and not weights[0].experts

        def row_lengths() -> Array:
            return context.measure(node, "rows", weights, lambda: RowLengths(weights, shape, transposed, source.norm))

        if source.norm is not None:
            value = _after_norm(row_lengths(), inputs, bias, signed)
        elif source.pixels is None and source.peak is not None:
            value = Value(row_lengths()[0] * (source.length or float(np.linalg.norm(source.peak))) + np.abs(bias))
        else:
            value = unbounded(outputs)

        pixels = source.pixels
        if pixels is None or not signed:
            return value
        responses = Responses.of(
            context.measure(node, "images", weights, lambda: ImageResponse(weights, shape, transposed, pixels))
        )
        if source.norm is None:
            peak = np.abs(responses.centre + bias) + responses.radius
            value = Value(peak + _TERM_ROUNDING * np.abs(bias), None if pixels.outer else peak, responses.centre + bias)
        highest, lowest = responses.highest + bias, responses.lowest + bias
        constructed = np.where(np.abs(highest) >= np.abs(lowest), highest, lowest)
        labels = list(ordinary_patches(pixels, inputs))
        return replace(value, witnesses=Witnesses(labels, responses.ordinary + bias, constructed))

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        return context.linear(node, given[0])

    def products(self, node: Node, given: Rows, whole_rows: int | None) -> Iterator[tuple[Weight, Product]]:
        """What each of its weights is to be multiplied by. For `whole_rows`, see `Rows`."""
        values = given.values
        if self.first_token:
            values = values[np.arange(len(values)) - given.tokens.positions]
        if self.groups > 1:
            yield node.weights[0], self._grouped_product(node, given)
            return
        inputs = [values] if given.routing is None else [values[pairs] for pairs in given.routing.by_expert]
        if len(inputs) != sum(max(weight.experts, 1) for weight in node.weights):
            raise CannotRun(f"{node.module} does not have one matrix for each of the router's experts")
        for number, weight in enumerate(node.weights):
            shape = linear_shape(weight, node.transposed)
            takes_patches = bool(given.tokens.samples[0].grid) and not node.transposed
            is_matrix = 0 not in weight.shape and (takes_patches or len(weight.shape) <= 2 + bool(weight.experts))
            if shape is None or not is_matrix or shape[1] != values.shape[1]:
                raise CannotRun(
                    f"the shape of {weight.name} does not fit its input, or does not say which way round it is"
                )
            yield weight, Product(tuple(inputs) if weight.experts else (inputs[number],), node.transposed, whole_rows)

    def _grouped_product(self, node: Node, given: Rows) -> Product:
        shape = node.weights[0].shape
        is_plain = len(node.weights) == 1 and len(shape) == 2 and not (node.transposed or given.routing)
        if not is_plain or 0 in shape or shape[0] % self.groups or shape[1] * self.groups != given.width:
            raise CannotRun(f"{node.module} is not one matrix for {self.groups} groups of its input")
        return Product(tuple(map(np.ascontiguousarray, np.hsplit(given.values, self.groups))))

    def assemble(self, node: Node, products: dict[str, list[Array]], vector: Callable[[Weight], Array]) -> Array:
        """Its output. It takes its own products out of the dict, so that their memory is freed at once."""
        parts = [part for weight in node.weights for part in products.pop(weight.key)]
        if len({len(part) for part in parts}) > 1:
            raise CannotRun(f"the experts of {node.module} differ in their number of outputs")
        if node.biases:
            # A bias can be stored under two names, and then both hold the same.
            biases = np.concatenate([vector(bias) for bias in node.biases[: len(node.weights)]])
            if biases.size != sum(map(len, parts)):
                raise CannotRun(f"{node.biases[0].name} does not have one value for each output")
            for part, bias in zip(parts, biases.reshape(len(parts), -1), strict=True):
                part += bias[:, None]
        joined = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=0 if self.groups > 1 else 1)
        # Logits are too large to copy, and nothing multiplies them.
        return joined.T if self.final else np.ascontiguousarray(joined.T)

    def scaling(self, node: Node) -> ScalingRule:
        return Undoes()


def linear_shape(weight: Weight, transposed: bool) -> tuple[int, int] | None:
    """Outputs and inputs."""
    if len(weight.shape) < 2:
        return None
    if not transposed:
        return weight.shape[bool(weight.experts)], weight.matrix[1]
    # A quantizer may or may not have turned a single layer the usual way round.
    is_known = weight.experts or (len(weight.shape) == 2 and not weight.scheme)
    return (weight.shape[-1], weight.shape[-2]) if is_known else None


def _after_norm(statistics: Array, inputs: int, bias: Array, signed: bool) -> Value:
    """sqrt(n) |v| + |w·B + b|, where v is the row times the gain, centred for a LayerNorm."""
    if len(statistics) == 1:
        spread = math.sqrt(inputs) * statistics[0]
        peak = spread + np.abs(bias)
        return Value(peak, peak, bias) if signed else Value(peak, spread)
    lengths = Lengths(*statistics)
    spread = math.sqrt(inputs) * lengths.centred
    centre = np.abs(lengths.shift + bias) if signed else np.abs(lengths.shift) + np.abs(bias)
    rounding = _TERM_ROUNDING * (math.sqrt(inputs) * lengths.plain + lengths.shift_terms)
    peak = spread + centre + rounding
    return Value(peak, spread + centre, lengths.shift + bias) if signed else Value(peak, spread)
