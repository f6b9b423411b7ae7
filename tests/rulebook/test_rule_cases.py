"""The shipped rules against their cases. Those that need the probe are run from tests/with_torch/rulebook."""

from dtype_lint.rulebook.load import Rulebook
from tests.support.shipped_cases import FILES, assert_passes, parametrize_cases


def test_every_rule_has_a_case_that_fires_and_one_that_does_not():
    assert {rule for file in FILES for rule in file.rule_ids} == Rulebook().all().keys()
    for file in FILES:
        assert {case.fires is None for case in file.cases} == {True, False}, file.path


@parametrize_cases(needs_probe=False)
def test_case(file, case):
    assert_passes(file, case)
