"""A record of `fix` counts only for the weights that it is of. The checkpoints are synthetic."""

import json
import shutil
from contextlib import contextmanager
from hashlib import sha256

import pytest

import dtype_lint
from tests.repair.test_fix import with_large_gain
from tests.support.checkpoints import config_of, load, save
from tests.support.repairing import edit_json
from tests.support.running import cli

RECORD = "dtype-lint-fix.json"
ADVISORY = """
id: my-family
summary: This family overflows fp16
when: {model_types: [llama], dtype: fp16}
measurable: true
effect: NaN.
remedy: Use bf16.
sources: [https://example.com/report]
"""


@pytest.fixture
def fixed(tmp_path):
    dtype_lint.fix(with_large_gain("llama-bf16", tmp_path / "in"), tmp_path / "fixed", "fp16")
    (tmp_path / "rules.yaml").write_text(ADVISORY)
    return tmp_path / "fixed"


def severity_of_advisory(folder):
    report = dtype_lint.check(folder, "fp16", run=False, rules=folder.with_name("rules.yaml"))
    return next(finding.severity for finding in report.findings if finding.rule == "my-family")


@pytest.mark.parametrize("has_samples", [True, False], ids=["now", "first release"])
def test_a_record_counts_only_beside_its_own_weights(has_samples, fixed, tmp_path):
    if not has_samples:
        edit_json(fixed / RECORD, lambda record: record.pop("samples"))
    assert severity_of_advisory(fixed) == "note"
    shutil.copy(fixed / RECORD, tmp_path / "in")
    assert severity_of_advisory(tmp_path / "in") == "warning"


def test_a_record_does_not_count_for_other_values_under_the_same_names_and_config(fixed, tmp_path):
    save(fixed, load(tmp_path / "in"))
    assert severity_of_advisory(fixed) == "warning"


def test_a_record_still_counts_after_the_weights_are_sharded(fixed, tmp_path):
    shutil.copy(fixed / RECORD, save(tmp_path / "sharded", load(fixed), config_of(fixed), shards=3))
    assert severity_of_advisory(tmp_path / "sharded") == "note"


def test_each_step_reaches_its_total_and_the_record_has_the_digest_of_the_source(tmp_path):
    steps = []

    @contextmanager
    def progress(label, total):
        counts = []
        yield counts.append
        steps.append((label.split()[0], sum(counts) == total > 0))

    whole = with_large_gain("llama-bf16", tmp_path / "whole")
    source = save(tmp_path / "in", load(whole), config_of(whole), shards=3)
    dtype_lint.fix(source, tmp_path / "out", "fp16", progress=progress)
    assert steps == [(step, True) for step in ("Reading", "Writing", "Hashing", "Reading", "Comparing", "Saving")]
    shards = [sha256(file.read_bytes()).hexdigest() for file in sorted(source.glob("*.safetensors"))]
    expected = sha256(json.dumps([shards, [config_of(source)]], sort_keys=True).encode()).hexdigest()
    assert json.loads((tmp_path / "out" / RECORD).read_text())["source_digest"] == expected


def nested(depth):
    return '{"record_of_source": ' * depth + "{}" + "}" * depth


def rescale(**edit):
    edits = [{"edit": "multiply", "tensor": "model.layers.0.mlp.up_proj.weight_scale", "factor": 0.5} | edit]
    return json.dumps({"repairs": [{"kind": "rescale", "summary": "", "edits": edits}]})


@pytest.mark.parametrize(
    "text",
    [
        *("{", '{"repairs": [{"kind": []}]}', '{"source": "\\ud800"}'),
        *(nested(depth) for depth in (600, 900)),
        *(rescale(factor=factor, offset=1) for factor in (0, float("inf"), 1e-320)),
    ],
    ids=lambda text: text[:25],
)
def test_a_malformed_record_crashes_nothing(text, tmp_path):
    source = with_large_gain("modelopt-fp8", tmp_path / "in")
    (source / RECORD).write_text(text)
    for arguments in (("check", source), ("fix", source, "-t", "fp16", "--output-dir", tmp_path / "out")):
        result = cli(*arguments)
        assert "crashed" not in result.output
        assert result.exit_code < 2 or RECORD in result.output
