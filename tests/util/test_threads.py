import threading

import pytest

from dtype_lint.util.threads import share_out, workers


@pytest.mark.parametrize("threads", [1, 3])
def test_shared_work_is_done_once_even_when_every_thread_shares(threads):
    def task(_):
        done = []
        share_out(done.append, range(50))
        return sorted(done)

    with workers(threads) as pool:
        assert list(pool.map(task, range(8), timeout=60)) == [list(range(50))] * 8


def test_an_idle_thread_takes_a_share_and_its_error_is_raised():
    both_began = threading.Barrier(2, timeout=60)

    def work(item):
        both_began.wait()
        if item:
            raise ValueError("the other thread's share")

    with workers(2) as pool, pytest.raises(ValueError, match="other thread"):
        pool.submit(share_out, work, range(2)).result()
