"""The process. It imports little at first, so that Ctrl-C and errors in the slow imports get their exit codes."""

import atexit
import gc
import os
import signal
import sys

_BLAS_THREADS = "OPENBLAS_NUM_THREADS"


def main() -> None:
    handler = signal.getsignal(signal.SIGINT)
    if handler is signal.default_int_handler:
        # There is nothing to clean up yet, and some C extensions turn a KeyboardInterrupt into an ImportError.
        signal.signal(signal.SIGINT, lambda *_: os._exit(130))
    # Collect garbage rarely. The imports and a large model make a million long-lived objects, and each collection
    # visits them all.
    gc.set_threshold(200_000, 50, 100)
    # Exit handlers run in reverse order. After this one, Python would only take each module and object apart.
    code = 2
    atexit.register(lambda: os._exit(code))
    # Each of our threads calls BLAS by itself. Those that numpy starts as it loads would spin beside them.
    limits_blas = _BLAS_THREADS not in os.environ
    os.environ.setdefault(_BLAS_THREADS, "1")
    try:
        from dtype_lint import cli
    except Exception as error:
        print(f"error: dtype-lint cannot start ({type(error).__name__}: {error}). Install it again.", file=sys.stderr)
        sys.exit(code)
    if limits_blas:
        del os.environ[_BLAS_THREADS]  # torch may bring its own OpenBLAS, and needs its threads
    signal.signal(signal.SIGINT, handler)
    try:
        cli.main()
    except SystemExit as stop:
        code = int(stop.code or 0)
        raise


if __name__ == "__main__":
    main()
