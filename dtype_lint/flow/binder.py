"""Turning one pattern's flow, at one prefix, into a plain list of nodes."""

import re
from collections.abc import Container, Sequence

from msgspec.structs import replace

from dtype_lint.flow.graph import Instance, Node
from dtype_lint.flow.ops import Op
from dtype_lint.flow.pattern.settings import Basis
from dtype_lint.flow.pattern.step import EachLayer, If, IfPresent, Recall, Step
from dtype_lint.flow.stored_names import StoredNames
from dtype_lint.weights.weight import Weight

_BIAS_LEAVES = (".bias", ".beta", "_bias")
_MAX_ABSENT_LAYERS = 1000
# Without a value for one of these, only a shape goes unchecked. Any other matters to the bounds or the run.
_SHAPE_OPTIONS = ("outputs", "needs_bias", "count")


class Binder:
    def __init__(
        self, instance: Instance, names: StoredNames, usable: Container[Weight], *, is_configured: bool
    ) -> None:
        """`is_configured` is false for a second stack under the same names, which the config's counts are not about."""
        self._instance = instance
        self._names = names
        self._usable = usable
        self._is_configured = is_configured
        self._named: dict[str, Node | None] = {}
        self._last: Node | None = None
        self._layer: str | None = None
        self._layer_number: int | None = None

    def bind(self, flow: list[Step]) -> None:
        instance = self._instance
        for written in flow:
            step, bases, failures = instance.settings.resolve(written, self._layer_number)
            if step.source is not None:
                self._last = self._named.get(step.source)
            node = None
            if step.when:
                instance.unresolved += (why for option, why in failures.items() if option not in _SHAPE_OPTIONS)
                node = self._step(step, bases.get("outputs") or bases.get("size") or Basis())
            if step.name is not None:
                self._named[step.name] = node or self._last

    def _step(self, step: Step, size_basis: Basis) -> Node | None:
        match step:
            case Op():
                return self._op(step, size_basis)
            case EachLayer():
                self._each_layer(step)
            case If():
                self.bind(step.flow if step.holds else step.otherwise)
            case IfPresent():
                self.bind(step.flow if self._find(step.tensor_names()) else step.otherwise)
            case Recall():
                self._last = self._named.get(step.value)
        return None

    def _op(self, op: Op, size_basis: Basis) -> Node | None:
        inputs = [self._named.get(name) for name in op.operands()] or ([self._last] if op.takes_input else [])
        module = self._holder(op.held_by) if op.held_by else self._layer or self._instance.prefix.rstrip("./")
        node = Node(op, inputs, module, self._layer, size_basis=size_basis)
        if op.tensor_names():
            self._attach_weights(node)
            if op.optional and not node.weights:
                # The next step gets this one's input, and an op that starts a flow has none.
                if op.gives_token_rows and not op.takes_input:
                    self._last = None
                return None
        self._attach_extras(node)
        if node.absent or not all(weight in self._usable for weight in node.all_weights):
            node.missing, node.weights, node.biases, node.extras = True, [], [], {}
        elif op.requires_bias and not node.biases:
            node.absent.append(f"{node.module}.bias")  # a loader fills in zeros, so the bound without it holds
        for part, name in enumerate(op.part_names()):
            self._named[name] = self._append(replace(node, part=part))
        return None if op.part_names() else self._append(node)

    def _holder(self, template: str) -> str:
        """Of the modules that `{outer}` can stand for, the first that has a tensor."""
        modules = self._expand(template)
        return next(filter(self._names.has_module, modules), modules[0]) if modules[1:] else modules[0]

    def _append(self, node: Node) -> Node:
        node.index = len(self._instance.nodes)
        self._instance.nodes.append(node)
        if node.op.gives_token_rows:
            self._last = node
        return node

    def _attach_weights(self, node: Node) -> None:
        op = node.op
        stored = self._stored(op.tensor_names())
        name = next(iter(stored), None) or self._likeliest(op.tensor_names())
        stem = name.removesuffix(".weight")
        if op.has_weight:
            node.module = stem.replace("{expert}", "*")
        node.weights = stored.get(name, [])
        if op.takes_bias:
            node.biases = self._names.find(stem, _BIAS_LEAVES)
        op.attach(node, self._instance, self._find)
        if not node.weights:
            node.absent.append(name.replace("{expert}", "*") + (".weight" if op.is_module else ""))

    def _attach_extras(self, node: Node) -> None:
        for option, template in node.op.extra_names().items():
            if template is None:
                continue
            if stored := self._find([template]):
                node.extras[option] = stored[0][0]
            elif option in node.op.integer_options and (table := self._names.integers.get(self._expand(template)[0])):
                node.extras[option] = table
            else:
                node.absent.append(self._likeliest([template]))

    def _likeliest(self, templates: list[str]) -> str:
        """The name that an absent tensor would have: the one that is most like the stored names."""
        candidates = [self._expand(template)[-1] for template in templates]
        return max(candidates, key=self._names.familiar_parts) if candidates[1:] else candidates[0]

    def _stored(self, templates: Sequence[str]) -> dict[str, list[Weight]]:
        candidates = (name for template in templates for name in self._expand(template))
        return {name: weights for name in candidates if (weights := self._names.find(name))}

    def _find(self, templates: Sequence[str]) -> list[list[Weight]]:
        return list(self._stored(templates).values())

    def _expand(self, template: str) -> list[str]:
        """The names that a template can stand for. `{outer}` is the prefix or any shorter one, longest first."""
        prefix, root = self._instance.prefix, self._instance.model.component.prefix
        if template.startswith("{outer}"):
            cuts = [match.end() for match in re.finditer(r"\.", prefix) if match.end() > len(root)]
            return [prefix[:cut] + template.removeprefix("{outer}") for cut in reversed([len(root), *cuts])]
        for placeholder, start in (("{prefix}", prefix), ("{layer}", f"{self._layer}.")):
            if template.startswith(placeholder):
                return [start + template.removeprefix(placeholder)]
        return [root + template]

    def _each_layer(self, loop: EachLayer) -> None:
        template = self._expand(loop.each_layer)[0]
        numbers = stored = self._names.layers(template)
        count = self._instance.settings.layer_count(loop) if self._is_configured else None
        if count is not None and count > 0:
            numbers = {number for number in stored if number < count} | {count - 1}
            absent = (number for number in range(min(count, _MAX_ABSENT_LAYERS)) if number not in stored)
            self._instance.absent_layers += (template.replace("{n}", str(number)) for number in absent)
        # One absent layer is bound for each gap, so that the layers after it get an unknown input.
        gaps = {number - 1 for number in numbers if number > 0}
        for number in sorted(numbers | gaps) if loop.only is None else [loop.only]:
            self._layer, self._layer_number = template.replace("{n}", str(number)), number
            self.bind(loop.flow)
        self._layer = self._layer_number = None
