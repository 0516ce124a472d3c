"""python -m reprise.accelerate [FLAG...] (SCRIPT | -m MODULE) [ARGUMENT...]"""

import argparse
import os
import sys

from ..errors import Error
from . import _settings


def option(text: str) -> tuple[str, str]:
    key, value = text.split("=", 1)
    return key, value


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m reprise.accelerate",
        usage="%(prog)s [FLAG...] (SCRIPT | -m MODULE) [ARGUMENT...]",
        description="Runs a program with Reprise first in all its ONNX Runtime sessions.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--device", default="auto", help="auto (the default), cpu, cuda or cuda:N")
    add("--compare", action="store_true", help="check first requests against ONNX Runtime's own")
    add("--option", type=option, action="append", default=[], metavar="KEY=VALUE",
        help="an option of the provider, such as precision=fp16")  # fmt: skip
    add("-m", nargs=argparse.REMAINDER, dest="module", help="a module, and its arguments")
    add("script", nargs=argparse.REMAINDER, metavar="SCRIPT", help="a file, and its arguments")
    flags = parser.parse_args()
    program = ["-m", *flags.module] if flags.module else []
    program += flags.script
    if not program:
        parser.error("name a script, or a module after -m")
    if sys.flags.ignore_environment or sys.flags.no_site:
        parser.error("it cannot work under Python's -E, -I or -S")
    try:
        if _settings.inherited() is None:
            _settings.publish(flags.device, flags.compare, dict(flags.option))
    except (Error, FileNotFoundError) as error:
        parser.error(str(error))
    # The program starts as if Python had been given it, with Python's own flags.
    own = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv)]
    os.execv(sys.executable, [sys.executable, *(flag for flag in own if flag != "-m"), *program])


if __name__ == "__main__":
    main()
