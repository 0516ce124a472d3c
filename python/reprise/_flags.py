"""What the package's commands share: the flags that choose a model, and how they end."""

import argparse
import re
import sys
from collections.abc import Callable
from typing import Any


def positive(text: str) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]*", text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number from 1 up")
    return int(text)


def _option(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or key == "device":
        raise argparse.ArgumentTypeError(f"'{text}' is not like precision=fp16")
    return key, value


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help="a file, a folder or a Hub id")
    add("--file", help="which file of the folder or the repository")
    add("--revision", help="the repository's branch, tag or commit (default: main)")
    add("--device", choices=["auto", "cpu", "cuda"], default="auto")
    repeated: dict[str, Any] = {"action": "append", "default": []}
    add("--option", type=_option, metavar="KEY=VALUE", help="a model's option", **repeated)


def options_of(arguments: argparse.Namespace) -> dict[str, Any]:
    options: dict[str, list[str]] = {}
    for key, value in arguments.option:
        options.setdefault(key, []).append(value)
    return {key: values if values[1:] else values[0] for key, values in options.items()}


def run_command(command: Callable[[], None]) -> None:
    try:
        command()
    except KeyboardInterrupt:
        pass
    except (RuntimeError, OSError, ModuleNotFoundError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
