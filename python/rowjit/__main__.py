"""Starts the `rowjit` command, which the wheel carries as a program."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from . import _core


def main() -> NoReturn:
    program = Path(_core.__file__).with_name("rowjit")
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, ["rowjit", *sys.argv[1:]])


if __name__ == "__main__":
    main()
