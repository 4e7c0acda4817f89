"""The `tenon` command."""

import signal
import sys

from tenon import _native


def main() -> int:
    """Runs the command that the process was started with, and gives its exit status."""
    # Python's handler would wait for the command to return.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return 0 if _native.command(["tenon", *sys.argv[1:]]) else 1


if __name__ == "__main__":
    sys.exit(main())
