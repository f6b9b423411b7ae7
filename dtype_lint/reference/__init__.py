"""Comparing a checkpoint with the model that it was made from (`--reference`).

pairing.py finds each model's partner in the reference, and compare.py leads the comparison. weights/, outputs/ and
files/ measure the differences, which result.py gathers. checks/ turns them into findings. shared_pass.py and
in_step.py do most of the measuring during the check's own run.
"""

from concurrent.futures import Executor

from dtype_lint.collect.downloads import Downloads
from dtype_lint.collect.reference import OpenReference
from dtype_lint.settings.options import Setup
from dtype_lint.storage.store import Store
from dtype_lint.weights.resolve import Model


def open_reference(
    setup: Setup, store: Store, models: list[Model], downloads: Downloads, executor: Executor
) -> OpenReference:
    """For `survey`. Most checks have no reference, so the rest of this folder is imported only here."""
    from dtype_lint.reference.compare import Comparer
    from dtype_lint.reference.pairing import paired_reference

    assert setup.reference is not None
    return Comparer(paired_reference(setup.reference, store, models, downloads, executor), setup)
