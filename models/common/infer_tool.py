"""Runs the `infer` program on behalf of the benchmark scripts."""

import argparse
import json
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

DEFAULT_PROGRAM = Path(__file__).resolve().parents[2] / "build" / "infer"
Json = dict[str, Any]


class InferError(Exception):
    """`infer` failed, crashed or hung. The message is what it said."""


@dataclass(frozen=True)
class Infer:
    program: Path
    flags: Sequence[str] = ()
    timeout_s: float | None = None

    def __call__(self, *arguments: object) -> str:
        command = [str(self.program.absolute()), *map(str, arguments), *self.flags]
        try:
            done = subprocess.run(
                command, capture_output=True, text=True, errors="replace", timeout=self.timeout_s
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise InferError(str(error)) from error
        if done.returncode != 0:
            raise InferError(f"exit status {done.returncode}\n{done.stderr}{done.stdout}".strip())
        return done.stdout

    def option(self, flag: str, default: str) -> str:
        """The value that `flags` give to one of infer's flags."""
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument(flag, dest="value", default=default)
        return str(parser.parse_known_args(self.flags)[0].value)

    def report(self, *arguments: object) -> Json:
        return dict(json.loads(self(*arguments, "--json")))

    def bench(self, model: Path, shapes: str, *arguments: object) -> Json:
        return self.report("bench", model, "--shapes", shapes, *arguments)
