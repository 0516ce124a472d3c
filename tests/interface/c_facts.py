"""The C ABI, as a compiler sees the public headers."""

import re
from pathlib import Path

from cli.support import BUILD, ROOT, execute

HEADERS = sorted((ROOT / "include/reprise").glob("*.h"))
# The name in `int64_t dims[4]` or `void (*release)(void* user)`.
DECLARED = re.compile(r"\(\*(\w+)\)|(\w+)(?:\[\w*\])*$")


def without_parameter_names(declaration):
    return re.sub(r"(?<=[\w*]) \w+(?=[,)])", "", declaration)


def definitions(source, kind):
    """Each definition's name and body. A struct may hold a union."""
    return re.findall(rf"typedef {kind} (\w+) \{{(.*?)\}} \1;", source)


def fields(body):
    """The declarations and names of a struct's fields."""
    for declaration in re.sub(r"\{.*?\}", "{...}", body).split(";")[:-1]:
        for part in [declaration] if "(" in declaration else declaration.split(","):
            name = next(filter(None, DECLARED.search(part.strip()).groups()))
            yield without_parameter_names(declaration.strip()), name


def measurements(source):
    """The start of a line, and the C expression that completes it."""
    for enum, body in definitions(source, "enum"):
        for name in re.findall(r"(?:^|,) *(\w+)", body):
            yield f"enum {enum} {name} =", name
    for struct, body in definitions(source, "struct"):
        yield f"struct {struct} has the size", f"sizeof({struct})"
        for declaration, name in fields(body):
            yield f"struct {struct} {{{declaration}}} {name} at", f"offsetof({struct}, {name})"


def c_facts(scratch: Path):
    source = re.sub(r"/\*.*?\*/", "", "".join(map(Path.read_text, HEADERS)), flags=re.S)
    source = re.sub(r"\s+", " ", re.sub(r"^#(.*\\\n)*.*", "", source, flags=re.M))
    source = source.replace("( ", "(")
    for declaration in re.findall(r"(?:RP_API |(?=typedef [^;{]*\(\*))([^;]*);", source):
        yield without_parameter_names(declaration)

    program = [f'#include "{header}"' for header in HEADERS]
    program += ["#include <stdio.h>", "int main(void) {"]
    program += [
        f'printf("{start} %ld\\n", (long){value});' for start, value in measurements(source)
    ]
    (scratch / "abi.c").write_text("\n".join([*program, "}"]))
    execute("cc", "-I", ROOT / "include", scratch / "abi.c", "-o", scratch / "abi")
    yield from execute(scratch / "abi").stdout.splitlines()

    for line in execute("nm", "-D", "--defined-only", BUILD / "libreprise.so").stdout.splitlines():
        yield f"exports {line.split()[-1]}"
