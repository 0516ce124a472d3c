"""The Python package's public names and signatures, from its source and its stubs."""

import ast

from cli.support import ROOT

PACKAGE = ROOT / "python/reprise"
INNER = {"devices_json", "external_files_json", "inspect_json"}
INNER |= {"LoadedModel", "Runner", "LoadedGenerator", "LiveSequence"}


def is_public(name):
    return not name.startswith("_") or name.endswith("__")


def function_facts(name, function):
    """One for each parameter, so that a new optional one breaks none."""
    arguments = function.args
    ordered = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(ordered) - len(arguments.defaults)) + arguments.defaults
    places = [*map(str, range(len(ordered))), *["keyword"] * len(arguments.kwonlyargs)]
    required = []
    for place, parameter, default in zip(
        places, ordered + arguments.kwonlyargs, defaults + arguments.kw_defaults, strict=True
    ):
        if default is None:
            required.append(parameter.arg)
        else:
            yield f"{name} takes {parameter.arg}={ast.unparse(default)} as {place}"
    for stars, rest in (("*", arguments.vararg), ("**", arguments.kwarg)):
        if rest:
            yield f"{name} takes {stars}"
    is_property = any(ast.unparse(mark).endswith("property") for mark in function.decorator_list)
    yield name if is_property else f"{name}({', '.join(required)})"


def scope_facts(scope, statements):
    for statement in statements:
        match statement:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) if is_public(name):
                yield from function_facts(f"{scope}.{name}", statement)
            case ast.ClassDef(name) if is_public(name):
                yield f"{scope}.{name}"
                yield from (f"{scope}.{name} is a {ast.unparse(base)}" for base in statement.bases)
                yield from scope_facts(f"{scope}.{name}", statement.body)
            case ast.Assign([ast.Name("__all__")], ast.List(names)):
                yield from (f"{scope} exports {name.value}" for name in names)
            case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)) if is_public(name):
                yield f"{scope}.{name}"


def statements_of(file):
    """Of the compiled module, only what the package hands on is public."""
    statements = ast.parse(file.read_text()).body
    if file.suffix != ".pyi":
        return statements
    return [statement for statement in statements if getattr(statement, "name", "") not in INNER]


def python_facts(_):
    """The server's interface is its command and its routes, not its modules."""
    for file in sorted(PACKAGE.glob("*.py*")):
        if file.suffix == ".pyi" or (file.suffix == ".py" and is_public(file.stem)):
            yield from scope_facts(
                f"reprise.{file.stem}".removesuffix(".__init__"), statements_of(file)
            )
