"""A model's job, and the output by which it is judged: logits, scores, embeddings, or else its last hidden state."""

import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from dtype_lint.checkpoint.checkpoint import Component, Pooling
from dtype_lint.flow import ops
from dtype_lint.flow.forward import Computed, Copy
from dtype_lint.flow.graph import Node
from dtype_lint.flow.rows import Rows, Tokens
from dtype_lint.numerics.formats import Array
from dtype_lint.observe.outputs.distance import MAX_LOGITS, NotComparable, Trace, likeness
from dtype_lint.observe.run.passes import Passes, RunPlan, bytes_of
from dtype_lint.observe.run.residual import residual_sums
from dtype_lint.results.outputs import OutputKind
from dtype_lint.weights.weight import ceil_div

_SCORES_TEXTS, _SCORES_TOKENS = "SequenceClassification|MultipleChoice|Reward", "TokenClassification|QuestionAnswering"


def stated_job(component: Component) -> OutputKind | None:
    """What the files say that a model with no language head is for."""
    if re.search(f"{_SCORES_TEXTS}|{_SCORES_TOKENS}", str(component.config.get("architectures"))):
        return "scores"
    return "embeddings" if component.is_for_embeddings else None


def pooled(hidden: Array, pooling: Pooling) -> Array:
    """One text's embedding, with a length of 1."""
    choices = {"cls": hidden[:1], "lasttoken": hidden[-1:], "max": hidden.max(axis=0, keepdims=True), "mean": hidden}
    vector = choices[pooling].mean(axis=0, dtype=np.float64)
    unit: Array = vector / max(float(np.linalg.norm(vector)), 1e-30)
    return unit


def ignore(_: Computed) -> None:
    pass


class Job(Struct, frozen=True):
    plan: RunPlan
    kind: OutputKind
    # The language head, and the steps that scale or cap its logits. Empty for any other job.
    head: list[Node]
    # The node that gives the output. None if the pattern has none that could be compared.
    last: Node | None

    @classmethod
    def of(cls, plan: RunPlan, *, by_hidden_states: bool = False) -> "Job":
        """With `by_hidden_states`, only a language head counts as an output."""
        nodes = plan.nodes
        if head := _head_nodes(nodes):
            return cls(plan, "logits", head, head[-1])
        kind = None if by_hidden_states else stated_job(plan.instance.model.component)
        if kind == "scores" and (
            finals := [node for node in nodes if isinstance(node.op, ops.Affine) and node.op.final]
        ):
            return cls(plan, kind, [], finals[-1])
        sums = residual_sums(nodes)
        hidden = [node for node in nodes if isinstance(node.op, ops.Norm) or node in sums]
        return cls(plan, "embeddings" if kind == "embeddings" else "vectors", [], hidden[-1] if hidden else None)

    def trace(self, output: Rows, samples: int) -> Trace:
        """From the output of the last node, for so many of the first inputs."""
        tokens, component = output.tokens, self.plan.instance.model.component
        spans = tokens.spans[:samples]
        values = output.values[: spans[-1].stop]
        if self.kind == "embeddings":
            return Trace(np.array([pooled(values[span], component.pooling) for span in spans]), self.kind)
        if self.kind == "scores" and re.search(_SCORES_TEXTS, str(component.config.get("architectures"))):
            # A decoder scores a text at its last token, and an encoder's head gives every token the same row.
            return Trace(values[[span.stop - 1 for span in spans]], self.kind)
        in_chat = np.repeat([sample.is_chat for sample in tokens.samples], [len(each.ids) for each in tokens.samples])
        return Trace(values, self.kind, in_chat=in_chat[: len(values)])

    @property
    def body(self) -> list[Node]:
        return [node for node in self.plan.nodes if node not in self.head]

    def traces(
        self, passes: Passes, tokens: Tokens, copy: Copy, rows: int, see: Callable[[Computed], None] = ignore
    ) -> Iterator[Trace]:
        if self.last is None:
            raise NotComparable("its pattern has neither a language head nor a hidden state")
        body = BodyTrace(self)
        for computed in passes.forward(self.body, tokens, [copy]):
            see(computed)
            body.see(computed.node, computed.output)
        del computed
        yield from self.traces_after(body, passes, copy, rows, see)

    def traces_after(
        self, body: "BodyTrace", passes: Passes, copy: Copy, rows: int, see: Callable[[Computed], None] = ignore
    ) -> Iterator[Trace]:
        """The language head takes `rows` tokens at a time, since all the logits of a long input take gigabytes."""
        hidden = body.hidden
        assert hidden is not None
        if not self.head:
            yield replace(self.trace(hidden, len(hidden.tokens.samples)), likeness=body.layers)
            return
        for start in range(0, len(hidden.values), rows):
            part = slice(start, start + rows)
            copy.live = {body.end: Rows(hidden.values[part], hidden.tokens.part(part))}
            yield self._logits(passes, copy, hidden.tokens, part, see, {} if start else body.layers)

    def _logits(
        self,
        passes: Passes,
        copy: Copy,
        tokens: Tokens,
        part: slice,
        see: Callable[[Computed], None],
        layers: dict[str, Array],
    ) -> Trace:
        given = tokens.part(part)
        for computed in passes.forward(self.head, given, [copy]):
            see(computed)
        trace = replace(self.trace(computed.output, len(given.samples)), likeness=layers)
        head = self.head[0].op
        if isinstance(head, ops.Affine) and head.predicts == "next_token" and tokens.decoder_start is None:
            trace.next_ids = np.concatenate([(*sample.ids[1:], -1) for sample in tokens.samples])[part]
        return trace

    @property
    def logit_rows(self) -> int:
        return max(MAX_LOGITS // self.plan.vocabulary, 1)

    def bytes_read(self, tokens: Tokens) -> int:
        """For a progress bar: what `traces` reads."""
        return bytes_of(self.body) + ceil_div(tokens.ids.size, self.logit_rows) * bytes_of(self.head)


class BodyTrace:
    """What a job keeps of the steps before its head."""

    def __init__(self, job: Job) -> None:
        self.end = job.head[0].inputs[0] if job.head else job.last
        self.hidden: Rows | None = None
        self.layers: dict[str, Array] = {}
        self._layer_of = {node: node.layer for node in residual_sums(job.body) if node.layer}

    def wants(self, node: Node) -> bool:
        return node is self.end or node in self._layer_of

    def see(self, node: Node, output: Rows) -> None:
        if node in self._layer_of:
            self.layers[self._layer_of[node]] = likeness(output.values)
        if node is self.end:
            self.hidden = output


def _head_nodes(nodes: Sequence[Node]) -> list[Node]:
    head: list[Node] = []
    for node in nodes:
        if isinstance(node.op, ops.Affine) and (node.op.predicts or node.op.tied_to):
            head = [node]
        elif node.inputs and all(source in head for source in node.inputs):
            head.append(node)
    return head
