"""The `tosac` command."""

import signal
import sys

from . import _native


def main() -> None:
    # Python would act on Ctrl-C only after the command had returned.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.main(["tosac", *sys.argv[1:]], [sys.executable, "-m", "tosac"]))


if __name__ == "__main__":
    main()
