"""The line on a terminal that shows what is being done, and the time left."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from dtype_lint.util.progress import Work, watching
from dtype_lint.util.text import printable

# A quicker command shows nothing, and need not import rich.
_QUIET_SECONDS = 1.0
_FRAME_SECONDS = 0.1


@contextmanager
def progress_line() -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    finished = threading.Event()
    with watching() as ongoing:
        drawer = threading.Thread(target=_draw, args=(ongoing, finished), name="dtype-lint-progress", daemon=True)
        drawer.start()
        try:
            yield
        finally:
            finished.set()
            drawer.join()


def _draw(ongoing: list[Work], finished: threading.Event) -> None:
    """It shows the work that began last. Between two that can be counted, it shows only that time passes."""
    if finished.wait(_QUIET_SECONDS):
        return
    from rich import progress
    from rich.console import Console

    label, bar = progress.TextColumn("{task.description}", markup=False), progress.BarColumn(bar_width=None)
    time_left = progress.TimeRemainingColumn(), progress.TextColumn("left")
    of_bytes = label, bar, progress.DownloadColumn(), progress.TransferSpeedColumn(), *time_left
    of_steps = label, bar, progress.TaskProgressColumn(), *time_left
    uncounted = label, bar, progress.TimeElapsedColumn()
    idle, shown = Work("Working", None), None
    line = progress.Progress(console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False)
    task = line.add_task("", visible=False)
    with suppress(OSError), line:
        # A signal can end the process with no chance to bring it back.
        line.console.show_cursor()
        while not finished.is_set():
            work = [idle, *ongoing][-1]
            if work is not shown:
                line.remove_task(task)
                line.columns = uncounted if not work.total else of_bytes if work.in_bytes else of_steps
                shown, task = (
                    work,
                    line.add_task(printable(work.label)[:32], total=work.total or None, completed=work.done),
                )
            # The probe reads a tied weight more often than was counted.
            total = max(work.total, work.done) if work.total else None
            line.update(task, total=total, completed=work.done, refresh=True)
            finished.wait(_FRAME_SECONDS)
