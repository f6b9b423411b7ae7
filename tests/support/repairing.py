"""Repairing a planted fault, with the assertions that hold for every repair of a scale, a list or an index."""

import json

import numpy as np

import dtype_lint
from tests.support.checkpoints import QUANTIZED
from tests.support.running import decoded, serious


def repaired(source, **options):
    """The output folder and the repairs. The source fails or warns, the output is clean, and stays as it is."""
    output = source.with_name(f"{source.name}-fixed")
    result = dtype_lint.fix(source, output, "bf16", **options)
    assert serious(result.before)
    assert result.outcome == "written", result.rejected_because or result.remaining
    report = dtype_lint.check(output, "bf16")
    assert (serious(report), report.fails("warning")) == ([], False)
    again = dtype_lint.fix(output, source.with_name("again"), "bf16", **options)
    assert again.outcome == "unchanged"
    return output, result.repairs


def refusal(source, rule, **options):
    """Why the findings of a rule cannot be repaired, even with estimates."""
    result = dtype_lint.fix(source, source.with_name("refused"), "bf16", unsafe_fixes=True, **options)
    assert result.outcome == "unchanged", result.repairs
    found = [each for finding in result.before.findings for each in finding.with_folded() if each.rule == rule]
    assert found
    assert all(each.repair is None for each in found)
    return " ".join(dict.fromkeys(each.not_repairable or "" for each in found))


def distance(actual, expected):
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def error_against_tool(folder, name):
    """The largest relative error against the weights as the tool that wrote the fixture dequantizes them."""
    actual = decoded(folder)
    return max(
        distance(actual[module], values) for module, values in np.load(QUANTIZED / f"{name}.expected.npz").items()
    )


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))
