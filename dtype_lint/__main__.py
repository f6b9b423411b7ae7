"""The start of the process. It imports little, so that Ctrl-C and errors in the slow imports get their exit codes."""

import os
import signal
import sys


def main() -> None:
    handler = signal.getsignal(signal.SIGINT)
    if handler is signal.default_int_handler:
        # There is nothing to clean up yet, and some C extensions turn a KeyboardInterrupt into an ImportError.
        signal.signal(signal.SIGINT, lambda *_: os._exit(130))
    try:
        from dtype_lint import cli
    except Exception as error:
        print(f"error: dtype-lint cannot start ({type(error).__name__}: {error}). Install it again.", file=sys.stderr)
        sys.exit(2)
    signal.signal(signal.SIGINT, handler)
    cli.main()


if __name__ == "__main__":
    main()
