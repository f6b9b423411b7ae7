"""What the progress bars of a check would show on a terminal."""

from contextlib import contextmanager
from itertools import pairwise

import dtype_lint
from dtype_lint.util.progress import shown, watching


def shares_done(source, **options):
    """By the first word of each bar's label: the share of its total that was done after each read."""
    shares = {}

    @contextmanager
    def progress(label, total):
        with shown(label, total) as advance:
            work, own = ongoing[-1], shares.setdefault(label.split()[0], [])
            yield lambda count: (advance(count), own.append(work.done / work.total))

    with watching() as ongoing:
        dtype_lint.check(source, "fp16", progress=progress, **options)
    return shares


def is_steady(shares, setback=0.0):
    """Whether the bar ends full, is not full before its last few reads, and never goes back by more than so much."""
    goes_back = max(earlier - later for earlier, later in pairwise(shares))
    return 0.9 < shares[-1] < 1.1 and shares[len(shares) * 2 // 3] < 0.99 and goes_back <= setback
