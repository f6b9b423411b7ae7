"""Which modules can trade a factor without changing what the model computes."""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct, field

from dtype_lint.flow import ops
from dtype_lint.flow.graph import Instance, Node
from dtype_lint.flow.scaling import channel_source
from dtype_lint.knowledge.anatomy import anatomy
from dtype_lint.knowledge.names import names
from dtype_lint.knowledge.reference_names import reference_names
from dtype_lint.weights.ends import is_tied, text_config
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight

_LOGIT_FACTOR = re.compile(r"logits?_scal|lm_head_multiplier")


class Links(Struct):
    # For a matrix: the norm or the matrix whose outputs, channel by channel, are its inputs.
    feeders: dict[Weight, Weight] = field(default_factory=dict)
    # What each norm adds to its weight to get its gain.
    gain_offsets: dict[Weight, float] = field(default_factory=dict)
    embeddings: set[Weight] = field(default_factory=set)
    # The weights whose outputs are added to the residual stream.
    writers: set[Weight] = field(default_factory=set)
    # The weights that may bring images or sound into the stream, and may therefore be rescaled with it.
    tower_outputs: set[Weight] = field(default_factory=set)
    # The last norm, where the head is the embedding itself and no setting scales the logits.
    norm_before_tied_head: Weight | None = None
    # The size of an attention head, and of all value heads together. 0 where the config does not say.
    head_size: int = 0
    value_size: int = 0


def links_of(model: Model, instances: Sequence[Instance]) -> Links:
    links = Links(embeddings=set(model.ends.embeddings))
    # A graph does not hold the weights that were left out or cannot be decoded, but their names are known.
    whole = [instance for instance in instances if not any(node.missing for node in instance.nodes)]
    described = {weight for instance in whole for weight in instance.weights}
    _from_names(links, model, [weight for weight in model.by_module.values() if weight not in described])
    for instance in instances:
        _from_graph(links, instance)
    links.writers |= _position_tables(model, links.embeddings)
    towers = anatomy().towers
    in_towers = {weight for weight in model.weights if towers.tower_of(weight.module)}
    links.writers -= in_towers
    links.tower_outputs = {weight for weight in in_towers if towers.is_projector(weight.module)}
    config = text_config(model.component)
    hidden, heads, shared, size = (
        value if isinstance(value := config.get(key), int) and value > 0 else 0
        for key in ("hidden_size", "num_attention_heads", "num_key_value_heads", "head_dim")
    )
    links.head_size = size or (hidden // heads if heads else 0)
    links.value_size = links.head_size * (shared or heads)
    if is_tied(model.component) and not model.ends.heads and not any(map(_LOGIT_FACTOR.search, config)):
        last = [weight for weight in links.gain_offsets if weight.place.layer is None and not weight.is_bias]
        if len(last) == 1 and "CausalLM" in str(model.component.config.get("architectures")):
            links.norm_before_tied_head = last[0]
    return links


def _position_tables(model: Model, embeddings: set[Weight]) -> set[Weight]:
    """The tables beside a token embedding whose rows are added to its rows, as GPT-2's `wpe`."""
    beside = {(table.module.rpartition(".")[0], table.shape[1:]) for table in embeddings}
    return {
        weight
        for weight in model.weights
        if (weight.module.rpartition(".")[0], weight.shape[1:]) in beside
        and weight not in embeddings
        and names().is_lookup_table(weight.module)
        and "per_layer" not in weight.module
    }


def _from_graph(links: Links, instance: Instance) -> None:
    consumers = instance.consumers()

    def takers(node: Node) -> Iterator[Node]:
        for taker in consumers[node]:
            yield from takers(taker) if isinstance(taker.op, ops.Mix | ops.Either) else [taker]

    def is_within_branch(total: Node) -> bool:
        """Whether a sum is normalised before it joins the stream, as that of Gemma 4's MLP and experts is."""
        norms = list(takers(total))
        after = [taker.op for norm in norms for taker in takers(norm)]
        only_norms = all(isinstance(norm.op, ops.Norm) for norm in norms)
        return only_norms and bool(after) and all(isinstance(step, ops.Add) for step in after)

    for node in instance.nodes:
        if isinstance(node.op, ops.Norm):
            links.gain_offsets |= dict.fromkeys(node.weights, node.op.gain_offset)
        elif not isinstance(node.op, ops.Affine) or links.embeddings.intersection(node.weights):
            continue
        after = list(takers(node))
        if after and all(isinstance(taker.op, ops.Add) for taker in after) and not all(map(is_within_branch, after)):
            links.writers.update(node.weights)
        feeder = channel_source(node.inputs[0]) if isinstance(node.op, ops.Affine) else None
        # A norm that is also added to the stream, as in BERT, cannot give a factor away.
        if feeder and not node.transposed and not any(isinstance(taker.op, ops.Add) for taker in takers(feeder)):
            by_expert = {weight.place.expert: weight for weight in feeder.weights}
            for weight in node.weights:
                if source := by_expert.get(weight.place.expert) or by_expert.get(None):
                    links.feeders[weight] = source


def _from_names(links: Links, model: Model, weights: Sequence[Weight]) -> None:
    known, types = reference_names(), set(model.component.model_types())
    offset = float(anatomy().gain_offset(types))
    for weight in weights:
        place = weight.place
        if len(weight.shape) == 1 and names().is_norm_gain(weight.name):
            links.gain_offsets[weight] = offset
        if place.leaf in known.stream_writers:
            links.writers.add(weight)
        candidates = [place.sibling(leaf) for leaf in known.fed_by.get(place.leaf, ())]
        norms = anatomy().norms_feeding(place.role, types)
        candidates += [place._replace(role=norm, expert=None) for norm in norms]
        if feeder := next(filter(None, (model.by_module.get(candidate.name) for candidate in candidates)), None):
            links.feeders[weight] = feeder
