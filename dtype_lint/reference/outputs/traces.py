"""What a forward pass in numpy gives to a comparison of outputs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from dtype_lint.flow import ops
from dtype_lint.flow.forward import Computed
from dtype_lint.flow.graph import Node
from dtype_lint.flow.rows import Sample, Tokens
from dtype_lint.numerics.formats import Array
from dtype_lint.observe.run.residual import residual_sums
from dtype_lint.reference.outputs.distance import NotComparable, Trace, likeness

# Runs some nodes of one model on tokens. An `input` step among them gives the rows.
Run = Callable[[Sequence[Node], Tokens, Array | None], Iterator[Computed]]


def text_traces(nodes: Sequence[Node], run: Run, tokens: Tokens, logit_rows: int) -> Iterator[Trace]:
    """The language head takes `logit_rows` tokens at a time, since all the logits of a long input take gigabytes."""
    head = _head_nodes(nodes)
    body = nodes[: nodes.index(head[0])] if head else nodes
    sums = residual_sums(body)
    layers: dict[str, Array] = {}
    hidden = None
    for node, _, output, *_ in run(body, tokens, None):
        if node in sums and node.layer:
            layers[node.layer] = likeness(output.values)
        is_hidden_state = isinstance(node.op, ops.Norm) or node in sums
        if (node in head[0].inputs) if head else is_hidden_state:
            hidden = output.values
    if hidden is None:
        raise NotComparable("its pattern has neither a language head nor a hidden state")
    if not head:
        yield Trace(hidden, has_logits=False, likeness=layers)
        return
    fed_head = _fed_by_input(head)
    for start in range(0, len(hidden), logit_rows):
        rows = hidden[start : start + logit_rows]
        yield Trace(last_value(fed_head, run, rows), has_logits=True, likeness={} if start else layers)


def last_value(nodes: Sequence[Node], run: Run, rows: Array) -> Array:
    """The output of the last node, in a flow that starts at an `input` step."""
    for computed in run(nodes, Tokens([Sample("", (0,) * len(rows))]), rows):
        value = computed.output.values
    return value


def _head_nodes(nodes: Sequence[Node]) -> list[Node]:
    """The language head, and the steps that scale or cap its logits."""
    head: list[Node] = []
    for node in nodes:
        if isinstance(node.op, ops.Affine) and (node.op.predicts or node.op.tied_to):
            head = [node]
        elif node.inputs and all(source in head for source in node.inputs):
            head.append(node)
    return head


def _fed_by_input(head: Sequence[Node]) -> list[Node]:
    copies = {head[0].inputs[0]: Node(ops.Input(input="any"), [], "", None)}
    for node in head:
        copies[node] = replace(node, inputs=[copies[source] for source in node.inputs])
    return list(copies.values())
