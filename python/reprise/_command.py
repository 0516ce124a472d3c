"""The command `infer` of a wheel, which holds the program beside its library."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(Path(__file__).with_name("infer"), ["infer", *sys.argv[1:]])
