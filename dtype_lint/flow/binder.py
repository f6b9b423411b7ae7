"""Turning one pattern's flow, at one prefix, into a plain list of nodes."""

import re
from collections.abc import Container

from msgspec.structs import replace

from dtype_lint.flow.graph import Instance, Node
from dtype_lint.flow.pattern import steps
from dtype_lint.flow.pattern.settings import Basis
from dtype_lint.flow.pattern.steps import Step, listed
from dtype_lint.flow.stored_names import StoredNames
from dtype_lint.weights.ends import is_tied
from dtype_lint.weights.weight import Weight

_BIAS_LEAVES = (".bias", ".beta", "_bias")
_MAX_ABSENT_LAYERS = 1000
# Without a value for one of these, only a shape goes unchecked. Any other matters to the bounds or the run.
_SHAPE_OPTIONS = ("outputs", "needs_bias")

Found = list[tuple[str, list[Weight]]]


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
        self._number: int | None = None

    def run(self, flow: list[Step]) -> None:
        settings = self._instance.settings
        for written in flow:
            step, bases, failures = settings.resolve(written, self._number)
            if step.source is not None:
                self._last = self._named.get(step.source)
            made = None
            if step.when and not any(settings.stated(key) == value for key, value in step.skip_if.items()):
                self._note(failures)
                made = self._step(step, bases.get("outputs") or bases.get("size") or Basis())
            if step.name is not None:
                self._named[step.name] = made or self._last

    def _note(self, failures: dict[str, str]) -> None:
        instance = self._instance
        for option, reason in failures.items():
            if option not in _SHAPE_OPTIONS:
                instance.doubt = instance.obstacle = instance.obstacle or reason

    def _step(self, step: Step, size_basis: Basis) -> Node | None:
        if isinstance(step, steps.EachLayer):
            self._each_layer(step)
            return None
        found = self._find(step.tensor_names())
        if isinstance(step, steps.Branch):
            self.run(step.flow if (step.holds if isinstance(step, steps.If) else found) else step.otherwise)
            return None
        if isinstance(step, steps.Activation):
            name = self._instance.settings.stated(*step.config) or step.activation
            step = replace(step, activation=str(name).removeprefix("gated-"))
        inputs = [self._named.get(name) for name in step.operands()] or [self._last]
        if isinstance(step, steps.Input | steps.Embedding | steps.ScoreBias):
            inputs = []
        module = self._expand(step.held_by)[0] if step.held_by else self._layer or self._instance.prefix.rstrip("./")
        node = Node(step, inputs, module, self._layer, size_basis=size_basis)
        if step.tensor_names():
            self._attach_weights(node, found)
            if step.optional and not node.weights:
                self._last = None if isinstance(step, steps.Embedding) else self._last
                return None
        self._attach_extras(node)
        if node.absent or not all(weight in self._usable for weight in node.all_weights):
            node.missing, node.weights, node.companions, node.extras = True, [], [], {}
        elif isinstance(step, steps.Affine | steps.LayerNorm) and step.needs_bias and not node.companions:
            node.absent.append(f"{node.module}.bias")  # a loader fills in zeros, so the bound without it holds
        if isinstance(step, steps.Split):
            for part, name in enumerate(step.split):
                self._named[name] = self._append(Node(step, inputs, module, self._layer, part=part))
            return None
        return self._append(node)

    def _append(self, node: Node) -> Node:
        node.index = len(self._instance.nodes)
        self._instance.nodes.append(node)
        if not isinstance(node.step, steps.ScoreBias):
            self._last = node
        return node

    def _attach_weights(self, node: Node, found: Found) -> None:
        step = node.step
        name = found[0][0] if found else self._likeliest(step.tensor_names())
        stem = name.removesuffix(".weight")
        if not node.is_anonymous:
            node.module = stem.replace("{expert}", "*")
        # Tied tables are sometimes stored under each of their names.
        node.weights = _weights(found if isinstance(step, steps.Embedding) else found[:1])
        if isinstance(step, steps.Standardize):
            node.companions = _weights(self._find([step.times])[:1])
            node.weights = node.weights if node.companions else []
        elif isinstance(step, steps.Affine | steps.Convolve | steps.Norm):
            node.companions = self._names.find(stem, _BIAS_LEAVES)
        if isinstance(step, steps.Affine):
            node.companions += [each for each in _weights(self._find(listed(step.bias))) if each not in node.companions]
            if not found and is_tied(self._instance.model.component) is not False:
                node.weights = _weights(self._find(listed(step.tied_to))[:1])
        if isinstance(step, steps.Embedding) and not found:
            node.weights = self._head_tied_to(step)
        if not node.weights:
            node.absent.append(name.replace("{expert}", "*") + ("" if isinstance(step, steps.Scale) else ".weight"))

    def _head_tied_to(self, embedding: steps.Embedding) -> list[Weight]:
        """A tied table may be stored under the head's name alone. transformers ties in either direction."""
        if is_tied(self._instance.model.component) is False:
            return []
        for step, _ in steps.walk(self._instance.pattern.flow, branches=True):
            is_head = isinstance(step, steps.Affine) and set(listed(step.tied_to)) & set(embedding.tensor_names())
            if is_head and (found := self._find(step.tensor_names())):
                return found[0][1]
        return []

    def _attach_extras(self, node: Node) -> None:
        for option, template in node.step.extra_names().items():
            if found := self._find([template]):
                node.extras[option] = found[0][1][0]
            else:
                node.absent.append(self._likeliest([template]))

    def _likeliest(self, templates: list[str]) -> str:
        """The name that an absent tensor would have: the one that is most like the stored names."""
        candidates = [self._expand(template)[-1] for template in templates]
        return max(candidates, key=self._names.familiar_parts) if candidates[1:] else candidates[0]

    def _find(self, templates: list[str]) -> Found:
        candidates = (name for template in templates for name in self._expand(template))
        return [(name, weights) for name in candidates if (weights := self._names.find(name))]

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

    def _each_layer(self, step: steps.EachLayer) -> None:
        template = self._expand(step.each_layer)[0]
        numbers = stored = self._names.layers(template)
        count = self._instance.settings.stated(*step.count) if self._is_configured else None
        if isinstance(count, int) and count > 0:
            numbers = {number for number in stored if number < count} | {count - 1}
            absent = (number for number in range(min(count, _MAX_ABSENT_LAYERS)) if number not in stored)
            self._instance.absent_layers += (template.replace("{n}", str(number)) for number in absent)
        # One absent layer is bound for each gap, so that the layers after it get an unknown input.
        gaps = {number - 1 for number in numbers if number > 0}
        for self._number in sorted(numbers | gaps):
            self._layer = template.replace("{n}", str(self._number))
            self.run(step.flow)
        self._layer = self._number = None


def _weights(found: Found) -> list[Weight]:
    return [weight for _, weights in found for weight in weights]
