"""Blocks, families and declared keys, and the forms that earlier releases wrote. All checkpoints are synthetic."""

import json

import numpy as np
import pytest

import dtype_lint
from dtype_lint.flow.pattern.blocks import shipped_block_names
from dtype_lint.knowledge.shipped import CASES_SUFFIX, SHIPPED
from dtype_lint.rulebook.load import Rulebook, load_rulebook
from tests.support.checkpoints import QUANTIZED, save
from tests.support.running import only

NORM = {"rms_norm": "{prefix}norm"}
HEAD = {"affine": "{prefix}head"}
# With it, the head's bound is 16 * 1000 times any factor, and a factor above 4 gives a finding with that value.
TENSORS = {
    "norm.weight": np.ones(16, np.float32),
    "head.weight": np.full((4, 16), 1000, np.float32),
    "factors": np.array([1, -8, 2], np.float32),
}


def write(tmp_path, **pattern):
    (tmp_path / "mine.yaml").write_text(json.dumps({"id": "mine", **pattern}))
    return tmp_path / "mine.yaml"


def check(tmp_path, config, tensors=TENSORS, **pattern):
    model = save(tmp_path / "model", tensors, {"model_type": "mine"} | config)
    return dtype_lint.check(model, "fp16", rules=write(tmp_path, **pattern))


def factor_in(report):
    """The factor that the flow put between the norm and the head, or None if it is small."""
    values = [finding.value / 16_000 for finding in report.findings if finding.pattern == "mine"]
    return pytest.approx(only(values)) if values else None


def test_a_blocks_arguments_fill_values_names_and_formulas(tmp_path):
    blocks = {
        "scaled": {"requires": ["by"], "flow": [{"scale": "=2 * $by"}]},
        "end": {
            "requires": ["root"],
            "options": {"module": "$root.head", "by": "=first + 1"},
            "flow": [{"rms_norm": "$root.norm"}, {"use": "scaled", "by": "$by"}, {"affine": "$module"}],
        },
    }
    tensors = {f"net.{name}": values for name, values in TENSORS.items()}
    for arguments, factor in (({}, 8), ({"by": 5}, 10), ({"by": "=first + first"}, 12)):
        flow = [{"use": "end", "root": "{prefix}net", **arguments}]
        assert factor_in(check(tmp_path, {"first": 3}, tensors, blocks=blocks, flow=flow)) == factor


@pytest.mark.parametrize(
    ("config", "factor"),
    [
        ({"model_type": "plain"}, 5),
        ({"model_type": "other_default"}, 7),
        ({"model_type": "other_default", "gain": 6}, 6),
        ({"model_type": "doubling"}, 10),
        # A setting is a fact about the family's code, so a config cannot change it.
        ({"model_type": "doubling", "repeats": 3}, 10),
        ({"model_type": "reading", "times": 3}, 15),
        ({"model_type": "unlisted"}, None),
    ],
)
def test_a_familys_row_changes_defaults_and_settings(config, factor, tmp_path):
    families = {"plain": {}, "other_default": {"gain": 7}, "doubling": {"repeats": 2}, "reading": {"repeats": "=times"}}
    tables = {"config_keys": ["times"], "defaults": {"gain": 5}, "settings": {"repeats": 1}}
    flow = [NORM, {"scale": "=gain * repeats"}, HEAD]
    assert factor_in(check(tmp_path, config, families=families, flow=flow, **tables)) == factor


def test_a_multiplier_is_known_only_to_the_family_that_reads_it(tmp_path):
    families = {"ignoring": {}, "reading": {"factor": "=logits_scaling"}}
    pattern = {"exact": True, "families": families, "config_keys": ["logits_scaling"], "settings": {"factor": 1}}
    for model_type, proved in (("ignoring", False), ("reading", True)):
        config = {"model_type": model_type, "logits_scaling": 2}
        report = check(tmp_path, config, flow=[NORM, {"scale": "=factor"}, HEAD], **pattern)
        assert bool(report.coverage.sites.proved) == proved


def test_a_row_can_give_a_declared_key_a_default(tmp_path):
    pattern = {"families": {"mine": {"times": 7}}, "config_keys": ["times"], "flow": [NORM, {"scale": "=times"}, HEAD]}
    assert factor_in(check(tmp_path, {}, **pattern)) == 7
    assert factor_in(check(tmp_path, {"times": 9}, **pattern)) == 9


@pytest.mark.parametrize(
    ("model_type", "odd", "proved"), [("mine", "1, 2", False), ("mine", "3", True), ("other", "1, 2", True)]
)
def test_a_rows_condition_holds_only_for_its_family_and_in_any_layer(model_type, odd, proved, tmp_path):
    families = {"mine": {"unsupported_if": ["=layer in numbers(odd)"]}, "other": {}}
    flow = [{"each_layer": "{prefix}layers.{n}", "count": 2, "flow": [{"rms_norm": "{layer}norm"}]}]
    tensors = {f"layers.{layer}.norm.weight": TENSORS["norm.weight"] for layer in range(2)}
    config = {"model_type": model_type, "odd": odd}
    report = check(tmp_path, config, tensors, families=families, config_keys=["odd"], flow=flow)
    assert bool(report.coverage.sites.proved) == proved


def test_a_family_that_ignores_a_key_on_purpose_is_still_proved(tmp_path):
    tables = {"config_keys": ["logits_scaling"], "settings": {"factor": "=logits_scaling"}}
    flow = [NORM, {"scale": "=factor"}, HEAD]
    report = check(tmp_path, {"logits_scaling": 9}, exact=True, families={"mine": {"factor": 1}}, flow=flow, **tables)
    assert (report.findings, report.coverage.sites.proved) == ([], 3)


def test_a_formula_must_give_a_value_of_its_fields_type(tmp_path):
    for value, proved in ((0.5, True), (-1, False), (None, False), ("{prefix}factors", False)):
        for step in ({"activation": "linear", "cap": "=value or -1"}, {"scale": "=value if value != -1 else None"}):
            report = check(tmp_path, {"value": value}, flow=[NORM, step, HEAD])
            assert bool(report.coverage.sites.proved) == proved, (step, value)


def test_a_pattern_that_gives_way_to_another_says_why(tmp_path):
    flow = [{"rms_norm": "{prefix}layers.0.input_layernorm"}, {"scale": "=absent"}]
    report = dtype_lint.check(QUANTIZED / "llama-bf16", "fp16", rules=write(tmp_path, flow=flow))
    assert "gives way to it because a step's scale cannot be worked out from the config" in only(report.remarks)


DOUBLING = {f"b{n}": {"flow": [{"use": f"b{n + 1}"}] * 9} for n in range(12)} | {"b12": {"flow": [{"value": "x"}]}}
GROWING = {"grow": {"requires": ["name"], "flow": [{"use": "grow", "name": "$name" * 20}]}}


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (
            {"config_keys": ["norm_eps"], "flow": [NORM | {"epsilon": "=norm_esp"}]},
            "flow[0].epsilon: `norm_esp` is not declared. Did you mean norm_eps?",
        ),
        ({"families": {"a": {}}, "settings": {"size": "=size or 1"}}, "settings.size: `size` is not declared"),
        ({"config_keys": [], "unsupported_if": ["alibi"]}, "unsupported_if: `alibi` is not declared. If it is a key"),
        (
            {"config_keys": ["vision_config"], "flow": [{"embedding": "x", "replaced_if": ["vison_config"]}]},
            "flow[0].replaced_if: `vison_config` is not declared",
        ),
        (
            {"families": {"a": {"head_dmi": 8}}, "defaults": {"head_dim": 4}},
            "families.a: `head_dmi` is not in config_keys, defaults or settings. Did you mean head_dim?",
        ),
        ({"families": {"a": {"size": "=typo"}}, "settings": {"size": 1}}, "families.a.size: `typo` is not declared"),
        (
            {"families": {"a": {"skips": "flase"}}, "settings": {"skips": True}},
            "families.a.skips: expected true or false",
        ),
        ({"families": {"a": None}, "settings": {"skips": "no"}}, "settings.skips: write true or false, not 'no'"),
        (
            {"config_keys": ["width"], "settings": {"half": "width // 2"}},
            "settings.half: 'width // 2' looks like a formula",
        ),
        ({"flow": [NORM | {"when": "=stated(width)"}]}, "stated takes keys in quotes"),
        ({"flow": [{"use": "gatd_mlp"}]}, "flow[0]: unknown block `gatd_mlp`. Did you mean gated_mlp"),
        ({"flow": [{"use": "gated_mlp", "sise": 4}]}, "the block gated_mlp has no argument `sise`. Did you mean size?"),
        ({"flow": [{"use": "gated_mlp", "module": "mlp"}]}, "flow[0] > gated_mlp[0]: no earlier step has `as: normed`"),
        ({"flow": [{"use": "gated_mlp", "module": None}]}, "`module` cannot be part of '$module.gate_proj'"),
        ({"blocks": {"b": {"requires": ["x"], "flow": [NORM]}}, "flow": [{"use": "b"}]}, "the block b needs `x`"),
        ({"blocks": {"b": {"flow": [{"affine": "$x"}]}}, "flow": [{"use": "b"}]}, "uses $x, which is not an argument"),
        ({"blocks": {"b": {"flow": [{"use": "b"}]}}, "flow": [{"use": "b"}]}, "nest more than 16 deep"),
        ({"blocks": DOUBLING, "flow": [NORM | {"as": "x"}, {"use": "b0"}]}, "more than 20,000 steps"),
        ({"blocks": GROWING, "flow": [{"use": "grow", "name": "x"}]}, "longer than 1000 characters"),
        ({"flow": [NORM, {"value": "nothing"}]}, "flow[1]: no earlier step has `as: nothing`"),
        ({"flow": [NORM | {"held_by": "=layer"}]}, "flow[0].held_by: cannot be a formula"),
        ({"flow": [NORM | {"skip_if": ["x"]}]}, "flow[0].skip_if: expected `object`"),
        ({"flow": [NORM, {"split": ["a", "b"], "shares": ["x"]}]}, "flow[1].shares: needs one config key for each"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_an_error_when_the_file_loads(pattern, message, tmp_path):
    with pytest.raises(dtype_lint.RuleError, match=r"mine\.yaml") as error:
        load_rulebook([write(tmp_path, **{"flow": [NORM]} | pattern)])
    assert message in str(error.value)


def test_shipped_patterns_declare_their_keys_and_use_every_block():
    for pattern in Rulebook().patterns:
        assert pattern.config_keys is not None or pattern.id == "gemma4-patch-embedder", pattern.id
    files = [path for path in (*SHIPPED.glob("patterns/*"), *SHIPPED.glob("blocks/*")) if CASES_SUFFIX not in path.name]
    text = "".join(path.read_text() for path in files)
    assert [name for name in shipped_block_names() if f"use: {name}" not in text] == []


@pytest.mark.parametrize(
    ("steps", "config", "factor"),
    [
        ([{"scale": 8, "skip_if": {"plain": True, "kind": "small"}}], {"kind": "large"}, 8),
        ([{"scale": 8, "skip_if": {"plain": True, "kind": "small"}}], {"kind": "small"}, None),
        ([{"scale": 8, "skip_if": {"plain": True}, "when": "=size > 1"}], {"size": 1}, None),
        # Only the config's own value counts, and not the pattern's default.
        ([{"scale": 8, "skip_if": {"has_default": 1}, "when": "=size > 1"}], {"size": 2}, 8),
        ([{"scale": 8, "by_largest": False}], {}, 8),
    ],
)
def test_old_conditions_keep_their_meaning(steps, config, factor, tmp_path):
    assert factor_in(check(tmp_path, config, defaults={"has_default": 1}, flow=[NORM, *steps, HEAD])) == factor


@pytest.mark.parametrize(
    ("steps", "config", "unproven"),
    [
        ([{"activation": "tanh", "config": ["act"]}], {}, 0),
        ([{"activation": "tanh", "config": ["absent", "act"]}], {"act": "gated-mystery"}, 2),
        ([{"activation": "mystery", "config": []}], {}, 2),
        ([{"scale": "{prefix}factors", "by_largest": True}, {"activation": "tanh"}], {}, 0),
        # The factor of 8 takes the head's loose bound past the limit.
        ([{"scale": "{prefix}factors", "by_largest": True}], {}, 1),
        ([{"rms_norm": None, "size_of": "{prefix}norm"}], {}, 0),
        ([{"split": ["x", "y"], "shares": ["one", "three"]}, {"join": ["x"] * 4}], {"one": 1, "three": 3}, 0),
        ([{"split": ["x", "y"], "shares": ["one", "three"]}, {"join": ["x"] * 4}], {"one": 1}, 1),
    ],
)
def test_old_options_keep_their_bounds(steps, config, unproven, tmp_path):
    report = check(tmp_path, config, flow=[NORM, *steps, HEAD])
    assert (report.findings, report.coverage.sites.unproven) == ([], unproven)


@pytest.mark.parametrize("count", [["absent", "depth"], "=depth"])
def test_a_layer_that_the_config_promises_must_be_there(count, tmp_path):
    loop = {"each_layer": "{prefix}layers.{n}", "count": count, "flow": [{"rms_norm": "{layer}norm"}]}
    tensors = {"layers.0.norm.weight": TENSORS["norm.weight"]}
    for depth, missing in ((1, []), (2, ["layers.1"])):
        report = check(tmp_path, {"depth": depth}, tensors, exact=True, flow=[loop])
        assert [finding.module for finding in report.findings if finding.severity == "error"] == missing
