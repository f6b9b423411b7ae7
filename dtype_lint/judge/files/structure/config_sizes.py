"""Sizes that the config gives, where no pattern applies and the names leave no doubt about their meaning."""

from collections.abc import Iterator, Mapping

from dtype_lint.checkpoint.checkpoint import Config
from dtype_lint.judge.files.structure.fault import HeaderFacts, StructureFault, how_widespread, wrong_shape
from dtype_lint.judge.files.structure.layer_counts import Count, positive_int
from dtype_lint.judge.files.structure.outline import LayerStack, known_shape
from dtype_lint.knowledge.anatomy import anatomy, ends_in
from dtype_lint.weights.ends import text_config
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight

_MLP_INPUTS = ("mlp.up_proj.weight", "mlp.fc1.weight")


def check(facts: HeaderFacts, counts: Mapping[LayerStack, Count]) -> Iterator[StructureFault]:
    for stack, count in counts.items():
        if width := positive_int(count.config.get("hidden_size")):
            yield from _kv_heads(facts, stack, count.config, width)
            yield from _mlp_width(facts, stack, count.config, width)


def tables(facts: HeaderFacts, model: Model) -> Iterator[StructureFault]:
    """The rows of the tables of positions, segments and relative distances."""
    config, model_type, known = text_config(model.component), model.component.config.get("model_type"), anatomy()
    if model_type not in known.exact_table_model_types:
        return
    for table, keys in known.table_rows.items():
        key = next((key for key in keys if positive_int(config.get(key))), None)
        if key is None:
            continue
        rows = config[key] + known.extra_table_rows.get(str(model_type), 0)
        for weight in model.weights:
            is_table = ends_in(weight.module, [table]) and len(known_shape(weight) or ()) == 2
            if is_table and weight.shape[0] != rows:
                yield wrong_rows(facts, [weight], rows, key)


def _kv_heads(facts: HeaderFacts, stack: LayerStack, config: Config, width: int) -> Iterator[StructureFault]:
    key = "num_key_value_heads"
    heads, kv_heads = positive_int(config.get("num_attention_heads")), positive_int(config.get(key))
    rivals = (value for name, value in config.items() if name != key and ends_in(name, anatomy().kv_settings))
    if not heads or not kv_heads or any(rivals):
        return
    head_size = positive_int(config.get("head_dim")) or width // heads
    queries = _matrices_of_one_shape(stack, ("self_attn.q_proj.weight",), width)
    keys = _matrices_of_one_shape(stack, ("self_attn.k_proj.weight", "self_attn.v_proj.weight"), width)
    if not queries or not keys or queries[0].shape[0] != heads * head_size:
        return
    # An architecture without grouped queries ignores the key, and has as many keys as queries.
    if keys[0].shape[0] not in (kv_heads * head_size, heads * head_size):
        yield wrong_rows(facts, keys, kv_heads * head_size, key)


def _mlp_width(facts: HeaderFacts, stack: LayerStack, config: Config, width: int) -> Iterator[StructureFault]:
    size, weights = positive_int(config.get("intermediate_size")), _matrices_of_one_shape(stack, _MLP_INPUTS, width)
    if size and weights:
        given = [value for key, value in config.items() if ends_in(key, anatomy().mlp_settings)]
        # A gated MLP may hold both of its inputs in one matrix, which then has no gate_proj beside it.
        is_fused = weights[0].shape[0] == 2 * size and not _matrices_of_one_shape(
            stack, ("mlp.gate_proj.weight",), width
        )
        if weights[0].shape[0] not in given and not is_fused:
            yield wrong_rows(facts, weights, size, "intermediate_size")


def _matrices_of_one_shape(stack: LayerStack, names: tuple[str, ...], width: int) -> list[Weight]:
    """The matrices of these names in all layers, if they have one shape and read the residual stream."""
    weights = [parts[name] for _, parts in sorted(stack.layers.items()) for name in names if name in parts]
    shapes = {known_shape(weight) or () for weight in weights}
    return weights if len(shapes) == 1 and shapes.pop()[1:] == (width,) else []


def wrong_rows(facts: HeaderFacts, weights: list[Weight], rows: int, key: str) -> StructureFault:
    first, also = weights[0], how_widespread([weight.key for weight in weights])
    finding = wrong_shape(facts, "config", first, [rows, first.shape[1]], keys=key, also=also)
    return StructureFault(finding, [weight.module for weight in weights])
