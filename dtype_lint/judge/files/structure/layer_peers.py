"""Comparing each layer with the others of its type, where no pattern says what belongs in it.

A layer's form is the set of its weights' names. A gap is a module or a block that one form has and another lacks.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from dtype_lint.checkpoint.checkpoint import Config
from dtype_lint.judge.files.structure import blocks
from dtype_lint.judge.files.structure.fault import HeaderFacts, StructureFault
from dtype_lint.judge.files.structure.layer_counts import Count, config_for, positive_int
from dtype_lint.judge.files.structure.outline import LayerStack, Outline, Parts, known_shape
from dtype_lint.knowledge.anatomy import anatomy, ends_in, has_part
from dtype_lint.util.text import counted
from dtype_lint.weights.place import lineage, module_of

_MAX_NESTING = 3
# Each form of layer is compared with every other. A stack with more forms than this has no usual one.
_MAX_FORMS = 32
_AT_AN_END = "the first and the last layer of a model are sometimes built differently"


def check(facts: HeaderFacts, outline: Outline, counts: Mapping[LayerStack, Count]) -> Iterator[StructureFault]:
    counted_names = {stack.name: count for stack, count in counts.items()}
    pending = [(stack, 1) for stack in outline.stacks]
    for stack, depth in pending:
        if not stack.is_layer_list:
            continue
        count, config = counted_names.get(stack.name), config_for(outline.model, stack.name)[1]
        for layers in _by_type(stack, count, config if depth == 1 else {}):
            peers = _PeerLayers(facts, stack, layers, config, count)
            yield from peers.missing()
            yield from peers.misshapen()
        unneeded = anatomy().absent_companions.get(str(config.get("model_type")), [])
        by_name = {stack.name_of(layer): parts for layer, parts in stack.layers.items()}
        yield from (fault for fault in blocks.check(facts, by_name) if not ends_in(fault.finding.module, unneeded))
        if depth < _MAX_NESTING:
            pending += [(inner, depth + 1) for layer in stack.layers for inner in stack.inner(layer)]


def _by_type(stack: LayerStack, count: Count | None, config: Config) -> list[dict[int, Parts]]:
    """Layers are of one type if every setting that the config gives layer by layer is the same for them."""
    length = count.layers if count else stack.length
    nested = [value for key, value in config.items() if isinstance(value, dict) and "att" in key]
    per_layer: list[Sequence[object]] = []
    layers_with_feature: list[list[object]] = []
    for key, value in (setting for section in (config, *nested) for setting in section.items()):
        is_named = ends_in(key, anatomy().per_layer_settings)
        if isinstance(value, list | str) and is_named and len(value) >= length:
            if isinstance(value, list) or "pattern" in key:
                per_layer.append(value)
        elif isinstance(value, list) and len(value) == length:
            per_layer.append(value)
        elif isinstance(value, list) and is_named:
            layers_with_feature.append(value)  # the numbers of the layers that have some feature
    for key in (key for key in config if ends_in(key, anatomy().layer_periods)):
        if (period := positive_int(config[key])) and period <= length:
            stated = config.get(key.replace("_period", "_offset")) if key.endswith("_period") else None
            offsets = (0, period - 1) if stated is None else (stated,)
            for offset in offsets:
                layers_with_feature.append([layer for layer in stack.layers if layer % period == offset])
    first_shared = length - (positive_int(config.get("num_kv_shared_layers")) or 0)
    types: dict[str, dict[int, Parts]] = defaultdict(dict)
    for layer, parts in sorted(stack.layers.items()):
        if layer < length:
            settings = [values[layer] for values in per_layer], [layer in numbers for numbers in layers_with_feature]
            types[repr((settings, layer >= first_shared))][layer] = parts
    return list(types.values())


class _PeerLayers:
    def __init__(
        self, facts: HeaderFacts, stack: LayerStack, layers: dict[int, Parts], config: Config, count: Count | None
    ) -> None:
        self._facts, self._stack, self._layers, self._config, self._count = facts, stack, layers, config, count
        self._holders = Counter(part for parts in layers.values() for part in parts)
        self._forms: dict[frozenset[str], list[int]] = defaultdict(list)
        for layer, parts in layers.items():
            self._forms[frozenset(parts)].append(layer)

    def missing(self) -> Iterator[StructureFault]:
        if len(self._forms) > _MAX_FORMS:
            return
        lacking: dict[str, list[int]] = defaultdict(list)
        contents: dict[str, frozenset[str]] = {}
        for form, layers in self._forms.items():
            for gap, parts in self._gaps(form).items():
                lacking[gap] += layers
                contents[gap] = parts
        for gap, layers in lacking.items():
            for layer in layers:
                if fault := self._judge(layer, gap, contents[gap], len(layers)):
                    yield fault

    def _gaps(self, form: frozenset[str]) -> dict[str, frozenset[str]]:
        """The outermost names that another form has and this one lacks, each with the parts in it.

        A block that holds something else in their place is a different kind of block, and lacks nothing.
        """
        present = {name for part in form for name in lineage(part)}
        gaps = {}
        for other in self._forms:
            only_here = [part for part in form - other if not has_part(part, anatomy().optional_parts)]
            for part in other - form:
                gap = next((name for name in lineage(part) if name not in present), None)
                if gap and not any(_is_within(inner, gap.rpartition(".")[0]) for inner in only_here):
                    gaps[gap] = frozenset(inner for inner in other if _is_within(inner, gap))
        return gaps

    def _judge(self, layer: int, gap: str, parts: frozenset[str], lacking: int) -> StructureFault | None:
        """`parts` are what the other layers have in the gap, and `lacking` counts the layers without it."""
        modules = {module_of(part) for part in parts}
        module = min(modules) if len(modules) == 1 else gap
        left_a_bias = gap.endswith(".weight") and f"{module}.bias" in self._layers[layer]
        is_numbered_block = gap.rpartition(".")[2].isdecimal() and len(modules) > 1
        if is_numbered_block or (self._is_optional(layer, module) and not left_a_bias):
            return None
        having = min(self._holders[part] for part in parts)
        is_weight = any(part.endswith(".weight") for part in parts)
        is_essential = len(modules) == 1 and is_weight and self._is_essential(layer, module)
        peer_weights = (peer.get(f"{module}.weight") for peer in self._layers.values())
        if not is_weight and any(weight and weight.scheme for weight in peer_weights):
            return None  # some quantizers add a bias to each layer that they convert
        if left_a_bias or (is_essential and having >= lacking):
            doubt = None
        elif lacking > 1 or having < 2 or having + 1 < len(self._layers) / 2:
            return None
        elif not self._is_at_an_end(layer):
            doubt = None if self._count else "the config does not say how these layers are built"
        elif (len(modules) == 1 or gap in anatomy().mixer_blocks + anatomy().mlp_blocks) and is_weight and self._count:
            doubt = _AT_AN_END
        else:
            return None
        main = min(parts, key=lambda part: (not part.endswith(".weight"), part))
        is_single = len(modules) == 1 and "*" not in main
        finding = self._facts.rule("missing-weight").finding(
            "peers" if is_single else "block",
            self._stack.name_of(layer, module if is_single else gap),
            tensor=self._stack.name_of(layer, main) if is_single else None,
            having=f"{counted(having, 'other layer')} of {self._stack.name}",
        )
        return StructureFault(finding).doubted(doubt)

    def _is_optional(self, layer: int, module: str) -> bool:
        in_first = anatomy().optional_in_first_layer.get(str(self._config.get("model_type")), []) if not layer else []
        return has_part(module, anatomy().optional_parts + in_first)

    def _is_essential(self, layer: int, module: str) -> bool:
        block, _, leaf = module.rpartition(".")
        # A layer that reuses another's keys and values has neither projection.
        pair = [f"{block}.{name}.weight" for name in ("k_proj", "v_proj")]
        if leaf in ("k_proj", "v_proj") and self._layers[layer].keys().isdisjoint(pair):
            return False
        return ends_in(module, anatomy().essential_modules)

    def _is_at_an_end(self, layer: int) -> bool:
        return layer in (min(self._layers), max(self._layers))

    def misshapen(self) -> Iterator[StructureFault]:
        """A shape that only one layer has. Where more layers differ, the widths may vary by design."""
        if not self._count or self._config.get("pruned_heads"):
            return
        for layers in self._forms.values():
            for part in self._layers[layers[0]]:
                shapes = {layer: known_shape(self._layers[layer][part]) for layer in layers}
                tally = Counter(filter(None, shapes.values())).most_common()
                if "*" in part or len(tally) != 2 or tally[0][1] < 2 or tally[1][1] > 1:
                    continue
                (usual, agreeing), (odd, _) = tally
                layer = next(layer for layer in layers if shapes[layer] == odd)
                at_an_end = layer in (layers[0], layers[-1])
                if self._is_optional(layer, part) or (at_an_end and not self._is_alone_in_block(layer, layers, part)):
                    continue
                weight = self._layers[layer][part]
                finding = self._facts.rule("shape-mismatch").finding(
                    "peers",
                    weight.module,
                    tensor=weight.key,
                    stored=str(list(odd)),
                    needed=str(list(usual)),
                    having=f"{agreeing:,} other layers of {self._stack.name}",
                )
                yield StructureFault(finding).doubted(_AT_AN_END if at_an_end else None)

    def _is_alone_in_block(self, layer: int, layers: list[int], part: str) -> bool:
        """A layer that is wider by design differs in several modules, which fit each other."""
        parts = self._layers[layer]
        peer = self._layers[next(number for number in layers if number != layer)]
        differing = {module_of(name) for name in parts if known_shape(parts[name]) != known_shape(peer[name])}
        return len(differing) == 1 and ends_in(module_of(part), anatomy().essential_modules)


def _is_within(part: str, block: str) -> bool:
    return not block or part == block or part.startswith(f"{block}.")
