"""SARIF 2.1.0, within what GitHub code scanning accepts."""

import hashlib
import json
from collections import Counter
from typing import Any
from urllib.parse import quote

from dtype_lint.report.concise import verdict_line
from dtype_lint.report.fold import consequences
from dtype_lint.report.github import annotated_file
from dtype_lint.report.json import dumps
from dtype_lint.report.style import Style
from dtype_lint.results.findings import Finding, Report, Run
from dtype_lint.rulebook.schema import Rule
from dtype_lint.util.text import printable

# GitHub's limits for one upload.
_MAX_RUNS = 20
_MAX_RESULTS = 5000
_MAX_DESCRIPTION = 1024


def render(run: Run, style: Style) -> str:
    # Each source, target, GPU and engine is a category of its own, so that one's alerts never close another's.
    groups = [[report] for report in run.reports] if 0 < len(run.reports) <= _MAX_RUNS else [run.reports]
    rules = style.rules.all()
    runs = [_run(run, reports, rules) for reports in groups]
    return dumps({"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": runs})


def _run(run: Run, reports: list[Report], rules: dict[str, Rule]) -> dict[str, Any]:
    results = [result for report in reports for result in _results(report)]
    notices = [("note", verdict_line(report, Style())) for report in reports]
    notices += [("error", printable(failure.message)) for failure in run.errors]
    if (total := sum(len(report.findings) for report in reports)) > _MAX_RESULTS:
        notices.append(("warning", f"Only the first {_MAX_RESULTS} of {total} findings are listed."))
        results = results[:_MAX_RESULTS]
    category = _category(reports[0]) if len(reports) == 1 else ""
    used = sorted({result["ruleId"] for result in results}) or ["non-finite-value"]
    return {
        "tool": {
            "driver": {"name": "dtype-lint", "version": run.tool_version, "rules": [_rule(id, rules) for id in used]}
        },
        "automationDetails": {"id": f"dtype-lint/{category}"},
        "invocations": [
            {
                "executionSuccessful": not run.errors,
                "toolExecutionNotifications": [{"level": level, "message": _message(text)} for level, text in notices],
            }
        ],
        "results": results,
    }


def _deployment(report: Report) -> list[str]:
    return list(filter(None, (report.gpu, report.engine)))


def _category(report: Report) -> str:
    return "".join(f"{part}/" for part in (printable(report.source).strip("/"), report.target, *_deployment(report)))


def _rule(id: str, rules: dict[str, Rule]) -> dict[str, Any]:
    # A report that is rendered from Python does not bring the user's own rules along.
    rule = rules.get(id)
    summary = rule.summary if rule else id
    explanation = (rule and " ".join(rule.explanation.split())) or summary
    return {
        "id": id,
        "shortDescription": {"text": summary[:_MAX_DESCRIPTION]},
        "fullDescription": {"text": explanation[:_MAX_DESCRIPTION]},
        "help": {"text": explanation},
    }


def _message(text: str) -> dict[str, str]:
    # In SARIF's plain text, [text](target) is a link.
    return {"text": text.replace("](", "\\](")}


def _results(report: Report) -> list[dict[str, Any]]:
    place = {
        "artifactLocation": {"uri": quote(annotated_file(report), errors="replace")},
        "region": {"startLine": 1, "startColumn": 1, "endLine": 1, "endColumn": 2},
    }
    seen: Counter[str] = Counter()
    results = []
    for finding in report.findings[:_MAX_RESULTS]:
        identity = json.dumps([finding.rule, report.target, finding.module, finding.tensor, *_deployment(report)])
        seen[identity] += 1
        location: dict[str, Any] = {"physicalLocation": place}
        if finding.module:
            location["logicalLocations"] = [{"fullyQualifiedName": printable(finding.module), "kind": "module"}]
        results.append(
            {
                "ruleId": finding.rule,
                "level": finding.severity,
                "message": _message(_describe(finding, report)),
                "locations": [location],
                "partialFingerprints": {
                    "dtypeLintFinding/v1": f"{_hashed(identity)}:{seen[identity]}",
                    # GitHub reads only this one. Its own would be the same for all findings, which share a line.
                    "primaryLocationLineHash": f"{_hashed(json.dumps([report.source, identity]))}:{seen[identity]}",
                },
                "properties": {"evidence": finding.evidence, "target": report.target},
            }
        )
    return results


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _describe(finding: Finding, report: Report) -> str:
    model = f"{report.source}, on the {report.gpu}" if report.gpu else report.source
    where = f"In {finding.module} of {model}." if finding.module else f"In {model}."
    fix = f"Fix: {' '.join(finding.fix.split())}" if finding.fix else ""
    effects = f"Related: {sentence}." if (sentence := consequences([finding])) else ""
    return printable(" ".join(filter(None, (f"{finding.message}.", where, finding.how, finding.effect, effects, fix))))
