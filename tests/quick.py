"""The pytest plugin of `make quick`, which chooses its tests. `make test` does not load it, and runs them all."""

import random
from collections import defaultdict

# How many of a parametrized test's cases are run.
SAMPLE_SIZE = 3
# These are never sampled. They are cheap, and each is the only test of its rule, op or layout.
UNSAMPLED = ("tests/rulebook/test_rule_cases.py", "tests/flow/test_ops.py", "tests/weights/test_layouts_and_tools.py")
SERVER_FIXTURES = {"hub", "s3", "site", "address_of"}
# Parts of the names of tests that start a cluster, build a wheel or an environment, or take many seconds.
SLOW = (
    "tests/cluster/test_dask.py",
    "_with_a_cluster_",
    "::test_the_wheel_",
    "::test_no_local_path_is_published",
    "::test_real_pre_commit_",
)


def pytest_ignore_collect(collection_path):
    return collection_path.name == "with_torch" or None


def pytest_collection_modifyitems(config, items):
    cases_by_test = defaultdict(list)
    for item in filter(is_quick, items):
        cases_by_test[item.nodeid.partition("[")[0]].append(item)
    chosen = {item for test, cases in cases_by_test.items() for item in sample(test, cases)}
    config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
    items[:] = [item for item in items if item in chosen]


def is_quick(item):
    needs_server = item.get_closest_marker("hub") or SERVER_FIXTURES.intersection(item.fixturenames)
    return not needs_server and not any(part in item.nodeid for part in SLOW)


def sample(test, cases):
    """The test's name is the seed, so every run and every worker chooses the same cases."""
    if len(cases) <= SAMPLE_SIZE or test.startswith(UNSAMPLED):
        return cases
    return random.Random(test).sample(cases, SAMPLE_SIZE)
