"""The ops of a pattern, with one class for each. `base.Op` says what an op must and may define."""

import pkgutil
from importlib import import_module

from dtype_lint.flow.graph import Instance, Node
from dtype_lint.flow.ops.activations import Activation
from dtype_lint.flow.ops.attention import Attention
from dtype_lint.flow.ops.autoencoders import Latents, Picture
from dtype_lint.flow.ops.base import Op
from dtype_lint.flow.ops.elementwise import Add, Either, ElementwiseProduct, ScaleBy
from dtype_lint.flow.ops.experts import Mix, Route
from dtype_lint.flow.ops.linear import Affine
from dtype_lint.flow.ops.maps import Convolution
from dtype_lint.flow.ops.media import Features, Feed, Image, MediaInput
from dtype_lint.flow.ops.norms import Norm, RmsNorm, SquaredLength, Standardize
from dtype_lint.flow.ops.rearrange import Join, Split
from dtype_lint.flow.ops.rope import Rope
from dtype_lint.flow.ops.sound import Sound
from dtype_lint.flow.ops.sources import Embedding, Input

# Every op in this folder, by its keyword. A class with no positional field, such as Norm, is only a base for others.
OPS: dict[str, type[Op]] = {
    kind.keyword(): kind
    for module in pkgutil.iter_modules(__path__)
    for kind in vars(import_module(f"{__name__}.{module.name}")).values()
    if isinstance(kind, type) and issubclass(kind, Op) and kind.__match_args__
}


def is_output(node: Node) -> bool:
    return isinstance(node.op, Feed) or (isinstance(node.op, Affine) and node.op.final)


def module_outputs(instance: Instance) -> set[Node]:
    """The nodes whose value is the output of a module of that name, whatever code implements the model."""
    # A gated norm multiplies its result by the gate before it returns it.
    gated = {node.module for node in instance.nodes if isinstance(node.op, ElementwiseProduct)}
    modules = (node for node in instance.nodes if isinstance(node.op, Affine | Norm) and node.op.has_weight)
    return {node for node in modules if node.module not in gated}


# The ops that other code asks for by name. A new op need not be among them.
__all__ = [
    "OPS",
    "Activation",
    "Add",
    "Affine",
    "Attention",
    "Convolution",
    "Either",
    "ElementwiseProduct",
    "Embedding",
    "Features",
    "Feed",
    "Image",
    "Input",
    "Join",
    "Latents",
    "MediaInput",
    "Mix",
    "Norm",
    "Op",
    "Picture",
    "RmsNorm",
    "Rope",
    "Route",
    "ScaleBy",
    "Sound",
    "Split",
    "SquaredLength",
    "Standardize",
    "is_output",
    "module_outputs",
]
