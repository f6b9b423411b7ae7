"""The cases that stand beside each shipped rule, run as `dtype-lint test` runs them."""

import pytest

from dtype_lint.cases.files import load_cases_files
from dtype_lint.cases.running import run_case
from dtype_lint.knowledge.shipped import SHIPPED
from tests.support.checkpoints import FIXTURES
from tests.support.wording import faults_of_form, faults_of_grammar

FILES = load_cases_files([SHIPPED], fixtures=FIXTURES)


def parametrize_cases(*, needs_probe):
    cases = [
        pytest.param(file, case, id=f"{file.rule_ids[0]}: {case.name}")
        for file in FILES
        for case in file.cases
        if case.needs_probe == needs_probe
    ]
    return pytest.mark.parametrize(("file", "case"), cases)


def assert_passes(file, case):
    result = run_case(file, case)
    assert result.status == "passed", result.reasons
    # A template that is given no value for one of its fields prints this word.
    assert not any("None" in finding.message + finding.how + finding.fix for finding in result.findings)
    for finding in result.findings:
        texts = finding.how, finding.effect, finding.fix
        faults = [*faults_of_form(*texts), *faults_of_grammar(finding.message, *texts)]
        assert not faults, faults
