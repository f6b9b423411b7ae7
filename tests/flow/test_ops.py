"""Each op's width, bound and scaling rule are held against its own run, on a small synthetic model.

Whether the run itself is right is tested against transformers, in with_torch/observe/run.
"""

import json

import numpy as np
import pytest
from msgspec.structs import replace

from dtype_lint.collect.reading import survey
from dtype_lint.flow.forward import Forward
from dtype_lint.flow.ops import OPS, Op
from dtype_lint.flow.ops.base import Absorbs, Passes, Width
from dtype_lint.flow.pattern.step import Step
from dtype_lint.flow.rows import Sample
from dtype_lint.numerics.targets import FP16
from dtype_lint.observe.inputs import Samples
from dtype_lint.reference import open_reference
from dtype_lint.settings.options import Setup
from tests.support.checkpoints import save

SHAPES = {
    "table": (32, 16),
    **dict.fromkeys(("a", "b", "c"), (16, 16)),
    **dict.fromkeys(("gain", "other_gain"), (16,)),
    "two": (2, 16),
    "experts": (2, 16, 16),
    "for_each_head": (2,),
    **dict.fromkeys(("low", "high"), (1,)),
    "kernel": (16, 1, 3),
    "filter": (8, 16, 3),
    "grouped": (16,),
    "buckets": (8, 2),
    "in_two_groups": (6, 8),
    "eight": (8, 16),
    "for_each_gate": (3,),
    "for_each_logit": (8,),
    "places": (3, 16),
}
# Every example can use the values a, b and c, which have 16 channels, and `two`, which has two.
START = [
    {"embedding": "{prefix}table"},
    {"rms_norm": "{prefix}gain", "as": "normed"},
    *({"affine": "{prefix}" + name, "from": "normed", "as": name} for name in ("two", "a", "b", "c")),
]
ROUTE = {"route": ["a", "two"], "top": 2, "scoring": "sigmoid", "normalize": False, "factor": 2.5, "as": "routed"}
STREAMS = {"hyper_connection": ["logits", "a"], "streams": 2}
STREAMS |= {"logit_scale": "{prefix}for_each_gate", "logit_bias": "{prefix}for_each_logit"}
# The last step of each is the one that is tested.
EXAMPLES = [
    [{"embedding": "{prefix}table", "of": "positions", "first": 2}],
    [{"affine": "{prefix}a", "transposed": True}],
    [{"rms_norm": "{prefix}other_gain", "gain_offset": 1}],
    [{"rms_norm": None, "size": 8}],
    [{"layer_norm": "{prefix}other_gain"}],
    *([{"activation": name}] for name in ("relu", "relu2", "leaky_relu", "silu", "gelu", "tanh")),
    [{"activation": "linear", "low": -3, "high": 2, "plus": 1, "cap": 2}],
    *([{"scale": factor}] for factor in (-3, "sqrt_width", "{prefix}other_gain")),
    [{"shift": "{prefix}other_gain"}],
    [{"add": ["a", "b", "c"]}],
    [{"multiply": ["a", "b"]}],
    [{"either": ["a", "b"], "chosen": 1}],
    [{"split": ["first", "second"], "sizes": [3, 5]}],
    [{"join": ["a", "two"], "sizes": [8, 2]}],
    [{"repeat": 3}],
    [{"rope": "a", "head_size": 8}],
    [{"temperature": 0.5, "period": 2, "longest": 64}],
    [{"attention": ["a", "b", "c"], "head_size": 8, "sinks": "{prefix}for_each_head"}],
    [{"score_bias": "{prefix}buckets"}],
    [ROUTE],
    [ROUTE | {"weighs_inputs": True}],
    [ROUTE, {"affine": "{prefix}experts", "as": "outputs"}, {"mix": ["outputs", "routed"]}],
    [{"convolution": "{prefix}filter", "stride": 2, "padding_after": 1}],
    [{"upsample": 2}],
    [{"group_norm": "{prefix}grouped", "groups": 4}],
    [{"feed": "a"}],
    [{"squared_length": "a"}],
    [{"standardize": "{prefix}gain", "times": "{prefix}other_gain"}],
    [{"clamp": "{prefix}low", "high": "{prefix}high"}],
    [{"stored_row": "{prefix}other_gain"}],
    [{"stored_row": "{prefix}other_gain", "as": "first"}, {"prepend": ["first", "a"]}],
    *([{"take": rows}] for rows in ("first", "last", "mean")),
    [{"features": "a"}],
    [{"convolve": "{prefix}kernel"}],
    [
        {
            "delta_rule": ["a", "b", "c", "two", "two"],
            "decay_rate": "{prefix}for_each_head",
            "decay_bias": "{prefix}for_each_head",
            "head_size": 8,
        }
    ],
    [
        {"selective_scan": ["two", "a", "b", "c"], "state_size": 8}
        | dict.fromkeys(("decay_rate", "step_bias", "skip"), "{prefix}for_each_head")
    ],
    [{"rms_norm": "{prefix}other_gain", "groups": 4}],
    [{"rms_norm": "{prefix}other_gain", "groups": 4}, {"affine": "{prefix}b"}],
    [{"affine": "{prefix}in_two_groups", "groups": 2}],
    [{"copies": 3}],
    *(
        [{"affine": "{prefix}eight", "as": "logits"}, STREAMS | {"gates": gates}]
        for gates in ("read", "write", "carry")
    ),
    [{"compress": ["a", "b"], "position_bias": "{prefix}places", "size": 3, "overlaps": True}],
    [{"attention": ["a", "b", "b"], "head_size": 8, "window": 2, "summaries": "c", "summary_group": 3}],
]
# These are not run on tokens. The tests of the patterns that start with them have them.
NOT_RUN = {
    "input",
    "sound",
    "image",
    "pool",
    "merge",
    "grid_positions",
    "grid_rope",
    "picture",
    "latents",
    "hidden_state",
}


def keyword_of(example):
    return next(iter(example[-1]))


@pytest.mark.parametrize("keyword", OPS)
def test_an_op_has_all_that_it_needs(keyword):
    kind = OPS[keyword]
    assert keyword in {*map(keyword_of, EXAMPLES), *NOT_RUN}, "add an example of it to EXAMPLES"
    assert kind.run is not Op.run or keyword in NOT_RUN, "it needs `run`"
    assert kind.__doc__, "it needs a docstring, which becomes its row in docs/writing-rules.md"
    assert kind.bound.__doc__, "its `bound` needs a docstring that gives the bound"
    options = set(kind.__struct_encode_fields__[1:]) - set(Step.__struct_encode_fields__)
    assert not {option for option in options if f"`{option}" not in kind.__doc__}, "its docstring must name each option"


@pytest.mark.parametrize("example", EXAMPLES, ids=keyword_of)
def test_width_bound_and_scaling_agree_with_the_run(example, tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    tensors = {f"{name}.weight": random.standard_normal(shape, np.float32) for name, shape in SHAPES.items()}
    tensors["grouped.bias"] = random.standard_normal(16, np.float32)
    (tmp_path / "rule.yaml").write_text(json.dumps({"id": "example", "exact": True, "flow": START + example}))
    sample = Sample("sample", tuple(random.integers(32, size=20)))
    monkeypatch.setattr("dtype_lint.collect.running.make_samples", lambda *_: Samples([sample]))
    computed, compute = {}, Forward._compute

    def recording(forward, node, given):
        computed[node] = forward, given, compute(forward, node, given)
        return computed[node][-1]

    monkeypatch.setattr(Forward, "_compute", recording)
    setup = Setup({"rules": tmp_path / "rule.yaml"})
    [bounds] = survey(str(save(tmp_path / "model", tensors)), [FP16], setup, open_reference).facts(FP16).bounds
    *_, (node, bound) = bounds.values()
    assert node in computed, f"it was not run: {bounds.instance.trust.obstacle}"
    forward, given, output = computed[node]
    assert np.isfinite(output.values).all()

    if node.op.gives_token_rows:
        assert node.op.width(node, [Width(rows.width) for rows in given]).size == output.width
    if bound.peak is not None:
        assert (np.abs(output.values) <= bound.peak * (1 + 1e-5)).all()
    if not node.is_site and given:
        largest_input = max(np.abs(rows.values).max() for rows in given)
        assert np.abs(output.values).max() <= max(largest_input, 1), "it can grow, so it must be a site"

    def with_factor(factor, sources):
        scaled = [
            replace(rows, values=rows.values * np.float32(factor)) if source in sources else rows
            for source, rows in zip(node.inputs, given, strict=True)
        ]
        return node.op.run(node, scaled, forward).values

    match node.op.scaling(node):
        case Passes() as rule:
            assert with_factor(1 / 4, rule.inputs) == pytest.approx(output.values / 4, abs=1e-5)
            for other in set(node.inputs) - {*rule.inputs, *rule.fixed}:
                assert with_factor(4, [other]) == pytest.approx(output.values), "an input that matters must be `fixed`"
            if rule.by_channel:
                factors = 2.0 ** random.integers(-3, 4, size=16)
                ratios = with_factor(factors, rule.inputs) / output.values
                assert ratios == pytest.approx(np.broadcast_to(ratios[0], ratios.shape))
        case Absorbs() if given:
            assert with_factor(4, node.inputs) == pytest.approx(output.values, abs=1e-4)
