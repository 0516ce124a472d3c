"""The commands of `infer`, their flags, and the fields of their JSON."""

import json
import re

from cli.support import AFFINE, infer, save_model
from generation.decoders import LLAMA

KINDS = {bool: "bool", int: "number", float: "number", str: "string", type(None): "null"}


def field_facts(path, value):
    if isinstance(value, dict):
        for key, member in value.items():
            yield f"{path}.{key}"
            yield from field_facts(f"{path}.{key}", member)
    elif isinstance(value, list):
        for item in value:
            yield from field_facts(f"{path}[]", item)
    else:
        yield f"{path} is a {KINDS[type(value)]}"


def command_facts(scratch):
    for command in re.findall(
        r"^  (\w+) ", infer("--help").stdout.partition("Subcommands")[2], re.M
    ):
        for flag in re.findall(r"^  (?:-\w,)?(--[\w-]+)", infer(command, "--help").stdout, re.M):
            yield f"infer {command} {flag}"

    model = save_model(AFFINE, scratch / "model.onnx")
    unknown = save_model("g (float x) => (float y) { y = acme.Odd(x) }", scratch / "unknown.onnx")
    llama = LLAMA.write(scratch / "llama")
    shapes, once = ["--shapes", "x:2x3"], ["--duration", 0]
    for name, arguments in [
        ("devices", []),
        ("verify", [model, *shapes]),
        ("inspect", [model, *shapes, "--target", "cpu", "--no-fuse"]),
        ("inspect", [unknown]),
        ("bench", [model, *shapes, *once, "--profile", "--then-shapes", "x:3x3"]),
        ("bench --generate", [llama, *once, "--prompt-length=2", "--new-tokens=2"]),
    ]:
        done = infer(*name.split(), *arguments, "--json", "--device", "cpu", status=None)
        facts = field_facts(f"infer {name} --json: ", json.loads(done.stdout))
        # Which fields of `devices` are null depends on the machine.
        yield from (fact for fact in facts if name != "devices" or " is a " not in fact)
