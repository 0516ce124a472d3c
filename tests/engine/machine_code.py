"""Reads a cubin's instructions, to find what touches a wgmma's registers before its wait."""

import re
import subprocess
from importlib.metadata import files

LABEL = re.compile(r"(\.L\w+):")
INSTRUCTION = re.compile(r"\s+/\*\w+\*/\s+(@\S+ )?(.*?) ?;")
PRODUCT = re.compile(r"[HIQ]GMMA\.64x(\d+)x\S+ R(\d+), (?:R(\d+))?")
WAIT = re.compile(r"WARPGROUP\.DEPBAR\.LE gsb0, 0x(\w+)")
BRANCH = re.compile(r"BRA\S* (.*?)`\((\S+)\)")
MOST_GROUPS = 4  # in flight; a loop that never waits would have no end of them


def disassemble(cubin):
    (program,) = (file for file in files("nvidia-cuda-nvdisasm") if file.name == "nvdisasm")
    command = [program.locate(), "--print-code", cubin]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def parse(listing):
    instructions, labels = [], {}
    for line in listing.splitlines():
        if label := LABEL.match(line):
            labels[label[1]] = len(instructions)
        elif instruction := INSTRUCTION.match(line):
            instructions.append((bool(instruction[1]), instruction[2]))
    return instructions, labels


def early_uses(listing):
    """Follows each path. The last of `groups` is still open, and the others are committed."""
    instructions, labels = parse(listing)
    found, seen, paths = set(), set(), [(0, (frozenset(),))]
    while paths:
        at, groups = state = paths.pop()
        if state in seen or at == len(instructions):
            continue
        seen.add(state)
        is_conditional, text = instructions[at]
        if product := PRODUCT.match(text):
            first, count = int(product[2]), int(product[1]) // 2
            fragments = range(int(product[3]), int(product[3]) + 4) if product[3] else ()
            groups = (*groups[:-1], groups[-1] | {*range(first, first + count), *fragments})
            if "gsb0" in text:
                groups = (*groups[-MOST_GROUPS:], frozenset())
        elif wait := WAIT.match(text):
            groups = groups[-1 - int(wait[1], 16) :]
        elif any(int(r) in group for r in re.findall(r"\bR(\d+)", text) for group in groups):
            found.add(text)
        if branch := BRANCH.match(text):
            paths.append((labels[branch[2]], groups))
            is_conditional |= bool(branch[1])
        if is_conditional or not text.startswith(("BRA", "EXIT", "RET")):
            paths.append((at + 1, groups))
    return sorted(found)
