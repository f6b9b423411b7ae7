"""Checking a case's checkpoint, and comparing the report with what the case expects."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import msgspec
from msgspec import Struct

from dtype_lint import api
from dtype_lint.cases.building import build_adapter, build_model
from dtype_lint.cases.files import CasesFile, naming_the_case
from dtype_lint.cases.schema import Case
from dtype_lint.errors import DtypeLintError, UsageError
from dtype_lint.numerics.targets import FP16
from dtype_lint.observe.probe.request import make_request
from dtype_lint.results.findings import Finding, Report
from dtype_lint.settings.options import OPTIONS, listed_paths
from dtype_lint.util.signals import signals_raise
from dtype_lint.util.text import some
from dtype_lint.util.validation import Invalid

CaseStatus = Literal["passed", "failed", "not run"]


class CaseResult(Struct, frozen=True):
    status: CaseStatus
    # What was expected and what was found, or why the case was not run.
    reasons: list[str]
    # The findings of the rule under test.
    findings: Sequence[Finding] = ()


def run_case(file: CasesFile, case: Case) -> CaseResult:
    """Raises RuleError if the case's checkpoint cannot be built, or cannot be checked."""
    with (
        naming_the_case(file.path, repr(case.name)),
        signals_raise(),
        TemporaryDirectory(prefix="dtype-lint-case-") as temporary,
    ):
        try:
            # A case that cannot be run is still built, because that shows most of its mistakes.
            source, options = _prepare(file, case, Path(temporary))
            if case.needs_probe and (reason := _why_no_probe()):
                return CaseResult("not run", [reason])
            report = api.check(source, **options)
        except (DtypeLintError, OSError) as error:
            raise Invalid("", str(error).replace(temporary + os.sep, "")) from None
    findings = [finding for finding in report.findings if {finding.rule, finding.pattern} & {*file.rule_ids}]
    rule = " or ".join(file.rule_ids)
    if case.fires and "rule" in case.fires:
        # What a pattern's run measures does not carry the pattern's name, so a case asks for it by its check.
        rule = case.fires["rule"]
        may_have_run = report.target != FP16.name or not {rule, *report.coverage.patterns}.isdisjoint(file.rule_ids)
        findings = _of_rule(rule, findings) or _of_rule(rule, report.findings if may_have_run else [])
    reasons = list(_differences(case, rule, findings, report))
    return CaseResult("failed" if reasons else "passed", reasons, findings)


def _prepare(file: CasesFile, case: Case, folder: Path) -> tuple[Path, dict[str, Any]]:
    """Write the case into the folder. Returns the source and the options to check it with."""
    source, options = folder / "model", _with_paths_beside(file.path, case.options)
    build_model(case, file.fixtures, source)
    options["rules"] = [*file.rules, *options.get("rules", ())]
    if case.rule is not None:
        (folder / "rule").write_text(json.dumps(case.rule, ensure_ascii=False), encoding="utf-8")
        options["rules"].append(folder / "rule")
    if case.reference:
        options["reference"] = (file.fixtures / case.reference).absolute()
    if case.adapter:
        options["base"], source = source, folder / "adapter"
        build_adapter(case.adapter, source)
    return source, options


def _with_paths_beside(cases_path: Path, options: dict[str, Any]) -> dict[str, Any]:
    """Paths are made absolute, so that none is taken for a Hub repo id or a URL."""
    anchored = dict(options)
    for option in OPTIONS:
        if option.is_path and option.name in options:
            paths = [cases_path.parent.absolute() / path for path in listed_paths(options[option.name])]
            anchored[option.name] = paths if option.takes_several else paths[0]
    return anchored


def _of_rule(rule: str, findings: list[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.rule == rule]


def _why_no_probe() -> str | None:
    try:
        make_request({}, [], [])
    except UsageError as missing_package:
        return str(missing_package)
    return None


def _differences(case: Case, rule: str, findings: list[Finding], report: Report) -> Iterator[str]:
    if case.fires is None:
        if findings:
            yield f"expected no finding of {rule}, found {_described(findings)}"
    elif not findings:
        yield f"expected a finding of {rule}, found {_described(report.findings)}"
        if report.target == FP16.name:
            yield f"patterns that matched: {', '.join(report.coverage.patterns) or 'none'}"
        else:
            yield f"the target was {report.target}; a pattern finds overflows only with `options: {{target: fp16}}`"
    else:
        for field, expected in case.fires.items():
            # As text, NaN is equal to itself.
            wanted, actual = _as_text(expected), _as_text(getattr(findings[0], field))
            if wanted != actual:
                yield f"expected {field} {wanted}, found {actual}"
        if case.alone and "module" in case.fires and (others := _faults_outside(case.fires["module"], report)):
            yield f"expected no fault in another module (`alone: false` allows one), found {_described(others)}"
    for name, state in case.questions.items():
        if (question := report.questions[name]).state != state:
            yield f"expected the {name} question to be {state}, found {question.state}: {question.reason}"
    if case.verdict not in (None, report.verdict):
        causes = [finding for finding in report.findings if finding.severity != "note"]
        open_questions = [question.reason for question in report.questions.values() if question.state == "open"]
        cause = _described(causes) if causes else some(open_questions)
        yield f"expected the verdict {case.verdict}, found {report.verdict}{f': {cause}' if cause else ''}"


def _faults_outside(module: str, report: Report) -> list[Finding]:
    return [
        finding
        for finding in report.findings
        if finding.severity != "note" and finding.evidence != "advisory" and finding.module != module
    ]


def _as_text(value: object) -> str:
    return json.dumps(msgspec.to_builtins(value), ensure_ascii=False)


def _described(findings: Sequence[Finding]) -> str:
    return some([f"{finding.severity}[{finding.rule}] {finding.message}" for finding in findings]) or "no finding"
