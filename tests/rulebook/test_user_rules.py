import textwrap

import numpy as np
import pytest

import dtype_lint
from dtype_lint.knowledge.shipped import SHIPPED
from dtype_lint.rulebook.load import Rulebook, load_rulebook
from tests.support.checkpoints import QUANTIZED, noise, save, with_value
from tests.support.running import cli, only, verdict_but_for_text

PATTERN = """\
id: my-head
flow:
  - input: any
  - rms_norm: "{prefix}head_norm"
  - affine: "{prefix}head"
"""
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 30))


@pytest.fixture
def model(tmp_path):
    return save(
        tmp_path / "model",
        {"net.head_norm.weight": np.ones(64, np.float32), "net.head.weight": with_value(noise(8, 64), 3, 2000)},
    )


def write(tmp_path, text, encoding="utf-8"):
    (tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
    return tmp_path / "mine.yaml"


@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-16")])
def test_a_users_pattern_finds_what_no_shipped_one_does(newline, encoding, model, tmp_path):
    assert verdict_but_for_text(dtype_lint.check(model, "fp16")) == "unproven"
    rules = write(tmp_path, PATTERN.replace("\n", newline), encoding)
    found = only(dtype_lint.check(model, "fp16", rules=rules).findings)
    assert (found.pattern, found.module, found.channel, found.value) == ("my-head", "net.head", 3, 64 * 2000)
    assert dtype_lint.check(model, "fp16", rules=tmp_path, ignore="my-head").silenced == 1


def test_a_pattern_that_matches_nothing_is_pointed_out(tmp_path):
    report = dtype_lint.check(QUANTIZED / "llama-bf16", "fp16", rules=write(tmp_path, PATTERN))
    assert report.remarks == [
        "Your pattern my-head did not match: no tensor's name ends in head_norm, with or without .weight."
    ]


def test_thresholds_can_be_tuned_and_exponents_are_numbers(model, tmp_path):
    rules = write(tmp_path, "id: quantization-error\nthresholds: {median-row-error: 1e-5}\n")
    assert verdict_but_for_text(dtype_lint.check(model, "nvfp4")) == "pass"
    assert only(dtype_lint.check(model, "nvfp4", rules=rules).findings).limit == 1e-5


def test_a_users_advisory(model, tmp_path):
    text = """\
        id: our-cluster
        summary: Our T4 nodes run an old driver
        when: {gpus: [t4]}
        remedy: Use the A100 pool.
        sources: [the runbook]
    """
    rules = write(tmp_path, textwrap.dedent(text))
    assert [verdict_but_for_text(dtype_lint.check(model, "fp32", gpu=gpu, rules=rules)) for gpu in ("t4", "a100")] == [
        "warn",
        "pass",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PATTERN.replace("affine", "afine"), "flow[2]: unknown op `afine`. Did you mean affine?"),
        (PATTERN.replace("flow", "flows"), "unknown key `flows`. Did you mean flow?"),
        (PATTERN + "    transposd: true\n", "flow[2]: unknown key `transposd`. Did you mean transposed?"),
        (PATTERN + "    transposed: maybe\n", "flow[2].transposed: expected `bool`"),
        (PATTERN + "    from: hidden\n", "flow[2]: no earlier step has `as: hidden`"),
        (PATTERN + "    layer_norm: x\n", "flow[2]: a step has one op"),
        (PATTERN.replace('}head"', '}{n}"'), "flow[2].affine: unknown placeholder {n}"),
        (PATTERN.replace('"', ""), "line 4: did not find expected key; quote a name"),
        (PATTERN.replace("  - input", "\t- input"), "indent with spaces"),
        (PATTERN + "id: again\n", "line 6: key 'id' appears twice"),
        (PATTERN.replace("id: my-head\n", ""), "missing key `id`"),
        (f"{PATTERN}---\n{PATTERN}", "already defined"),
        (PATTERN + "fixed_in: {vllm: newest}\n", "fixed_in.vllm: 'newest' is not a version range"),
        ("id: x\nflow: [{input: pixels}]", "no step names a tensor"),
        ("id: low-headroom\nthresholds: {room: 2}", "thresholds.room: low-headroom has no such threshold"),
        ("id: !!python/name:os.system x", "YAML tags"),
        ("{id: a, summary: s, remedy: r, sources: [x], when: {scheme: nvpf4}}", "when.scheme: `nvpf4` is not known"),
        ("# nothing yet", "holds no rule"),
        (BOMB, "once its aliases are expanded"),
        ("a: &a [*a]", "once its aliases are expanded"),
        ("- " * 50_000, "nested more than 40 levels"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_names_the_file_the_key_and_the_cause(text, message, model, tmp_path):
    result = cli("check", model, "--rules", write(tmp_path, text))
    assert (result.exit_code, len(result.stderr.splitlines())) == (2, 1)
    assert "mine.yaml: " in result.stderr
    assert message in result.stderr


def test_rules_lists_and_explain_explains_every_rule(tmp_path):
    listing = cli("rules", "--rules", write(tmp_path, PATTERN)).stdout
    assert "my-head" in listing
    for id, rule in Rulebook().all().items():
        assert id in listing
        assert rule.explanation.split()[0] in cli("explain", id).stdout
    assert "Did you mean affine-overflow" in cli("explain", "afine-overflow").stderr


def test_the_shipped_patterns_and_advisories_are_valid_as_a_users_rules():
    shipped = Rulebook()
    loaded = load_rulebook([SHIPPED / "patterns", SHIPPED / "advisories"]).user
    assert loaded.keys() == {rule.id for rule in (*shipped.patterns, *shipped.advisories)}
