"""The shipped rules against those of their cases that need the probe."""

from tests.support.shipped_cases import assert_passes, parametrize_cases


@parametrize_cases(needs_probe=True)
def test_case(file, case):
    assert_passes(file, case)
