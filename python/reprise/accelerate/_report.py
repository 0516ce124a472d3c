"""What became of each session. Workers may be killed, so a record is saved at each change."""

import contextlib
import json
import os
import shutil
import sys
import time
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from . import _settings

MOST_REASONS = 8


@dataclass
class Record:
    model: str
    path: str
    # From the provider's own report.
    device: str = ""
    groups: list[int] = field(default_factory=list)
    left: list[dict[str, str]] = field(default_factory=list)
    draws_random_numbers: bool = False

    failure: str = ""  # why ONNX Runtime runs it alone
    not_comparable: str = ""
    comparisons: list[tuple[float, float, float]] = field(default_factory=list)  # error, seconds

    @classmethod
    def begin(cls, model: str, folder: str) -> "Record":
        return cls(model, str(Path(folder, f"{time.time_ns()}-{os.getpid()}.json")))

    @property
    def provider_report(self) -> Path:
        return Path(self.path).with_suffix(".provider")

    def update(self, **changes: Any) -> None:
        vars(self).update(changes)
        draft = Path(self.path).with_suffix(f".{os.getpid()}")
        with contextlib.suppress(FileNotFoundError):  # this worker has outlived the program
            draft.write_text(json.dumps(asdict(self)))
            draft.replace(self.path)

    def placement(self) -> list[str]:
        if self.failure:
            return [f"left to ONNX Runtime: {' '.join(self.failure.split())}"]
        taken, parts = sum(self.groups), len(self.groups)
        if not self.left:
            return [f"all {_count(taken, 'node')} on Reprise ({self.device})"]
        head = f"{taken} of {_count(taken + len(self.left), 'node')} on Reprise ({self.device})"
        reasons = Counter((node["operator"], node["reason"]) for node in self.left)
        lines = [f"{head}, in {_count(parts, 'part')}; left to ONNX Runtime:"]
        lines += [f"  {n} {op}: {why}" for (op, why), n in reasons.most_common(MOST_REASONS)]
        return lines + ["  and more"] * (len(reasons) > MOST_REASONS)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _comparison(records: list[Record]) -> str:
    rows = [row for record in records for row in record.comparisons]
    if not rows:
        reason = next((r.not_comparable for r in records if r.not_comparable), "it had no request")
        return f"not comparable: {reason}"
    errors, ours, theirs = zip(*rows, strict=True)
    return (
        f"{_count(len(rows), 'request')} compared: error {max(errors):.1e}, "
        f"Reprise {sum(ours) / len(rows) * 1e3:.3f} ms, "
        f"ONNX Runtime {sum(theirs) / len(rows) * 1e3:.3f} ms"
    )


def finish() -> None:
    """Prints the records and deletes them, in the process that began it all."""
    settings = _settings.inherited()
    if settings is None or settings.owner != os.getpid():
        return
    alike: dict[tuple[str, ...], list[Record]] = {}
    for path in sorted(Path(settings.folder).glob("*.json")):
        record = Record(**json.loads(path.read_text()))
        alike.setdefault((record.model, *record.placement()), []).append(record)
    shutil.rmtree(settings.folder, ignore_errors=True)
    if not alike:
        _settings.say("the program made no ONNX Runtime session")
    for (model, *lines), records in alike.items():
        _settings.say(f"{model} ({_count(len(records), 'session')})")
        if settings.compare and records[0].groups and not records[0].failure:
            lines.append(_comparison(records))
        print(*(f"  {line}" for line in lines), sep="\n", file=sys.stderr)
