"""The fields of a JSON value, and their kinds."""

KINDS = {bool: "bool", int: "number", float: "number", str: "string"}


def field_facts(path, value):
    if isinstance(value, dict):
        for key, member in value.items():
            yield f"{path}.{key}"
            yield from field_facts(f"{path}.{key}", member)
    elif isinstance(value, list):
        for item in value:
            yield from field_facts(f"{path}[]", item)
    elif value is not None:
        yield f"{path} is a {KINDS[type(value)]}"
