#!/usr/bin/env python3
"""Writes the installed onnx package's operator versions and function bodies as a C++ file.

They form one ModelProto, which loaders/onnx/standard.cpp reads. It imports the package's newest
opset, and has a function for each opset at which an operator or its body changes. `overload` holds
the operator's version there, `attribute` the names of all its attributes, and `doc_string` the
families of dtype that each input takes. One without a fixed body has no nodes. The graph has a
node for each operator, with the defaults of the attributes that only some of its versions have.
"""

import argparse
import re
import sys
from pathlib import Path
from typing import Any

FAMILIES = {"b": "bool", "i": "int", "f": "float|double", "s": "string"}
# With these at their defaults, an operator does something else than its versions without them.
CHANGED_BY_DEFAULT = {
    "BatchNormalization": {"is_test"},
    "DFT": {"axis"},
    "Dropout": {"is_test"},
    "Resize": {"coordinate_transformation_mode", "nearest_mode"},
    "RoiAlign": {"coordinate_transformation_mode"},
}


def input_families(schema: Any, versions: list[Any]) -> str:
    """A word for each input, with a letter for each family that it takes now or in later opsets."""
    later = [version for version in versions if version.since_version >= schema.since_version]
    words = []
    for name in (operand.name for operand in schema.inputs):
        operands = [each for version in later for each in version.inputs if each.name == name]
        types = " ".join(kind for operand in operands for kind in operand.types)
        words.append("".join(key for key, word in FAMILIES.items() if re.search(word, types)))
    return " ".join(words)


def passing_defaults(versions: list[Any]) -> dict[str, Any]:
    """The default of each attribute that not all versions have. A list's is that of each entry."""
    import onnx

    shared = set.intersection(*(set(version.attributes) for version in versions))
    defaults = {}
    for version in versions:
        for name in set(version.attributes) - shared - CHANGED_BY_DEFAULT.get(version.name, set()):
            default = version.attributes[name].default_value
            if default.type in (default.INT, default.FLOAT, default.STRING):
                defaults[name] = onnx.helper.get_attribute_value(default)
            elif name == "dilations":  # only the text gives it
                defaults[name] = 1
    return defaults


def serialised_standard() -> bytes:
    try:
        import onnx
    except ImportError as error:
        print(f"warning: the standard's function bodies are left out: {error}", file=sys.stderr)
        return b""

    newest = onnx.helper.make_opsetid("", onnx.defs.onnx_opset_version())
    model = onnx.ModelProto(opset_import=[newest])
    schemas: list[Any] = [
        schema for schema in onnx.defs.get_all_schemas_with_history() if not schema.domain
    ]
    for schema in sorted(schemas, key=lambda schema: (schema.name, schema.since_version)):
        versions = [version for version in schemas if version.name == schema.name]
        if schema is versions[0]:
            defaults_node = onnx.helper.make_node(schema.name, [], [], **passing_defaults(versions))
            model.graph.node.append(defaults_node)
        with_body = schema.function_opset_versions
        for opset in sorted({schema.since_version, *with_body}):
            function = model.functions.add()
            if opset in with_body:
                function.ParseFromString(schema.get_function_with_opset_version(opset))
                defaults = (given.default_value for _, given in sorted(schema.attributes.items()))
                function.attribute_proto.extend(default for default in defaults if default.name)
                function.ClearField("opset_import")
            function.attribute[:] = sorted(schema.attributes)
            function.doc_string = input_families(schema, versions)
            function.name, function.overload = schema.name, str(schema.since_version)
            function.opset_import.add(domain="", version=opset)
    return bytes(model.SerializeToString())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    data = serialised_standard()
    escaped = "".join(f"\\{byte:03o}" for byte in data)
    parser.parse_args().output.write_text(
        '#include "loaders/onnx/standard.h"\n\n'
        "std::string_view reprise::serialised_standard() {\n"
        f'  return {{"{escaped}", {len(data)}}};\n}}\n'
    )


if __name__ == "__main__":
    main()
