#!/usr/bin/env python3
"""Writes the installed onnx package's operator versions and function bodies as a C++ file.

They form one ModelProto, which loaders/onnx/standard.cpp reads. It imports the package's newest
opset, and has a function for each opset at which an operator or its body changes. `overload` holds
the operator's version there, and `attribute` the names of all its attributes. One without a fixed
body has no nodes.
"""

import argparse
import sys
from pathlib import Path
from typing import Any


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
        with_body = schema.function_opset_versions
        for opset in sorted({schema.since_version, *with_body}):
            function = model.functions.add()
            if opset in with_body:
                function.ParseFromString(schema.get_function_with_opset_version(opset))
                defaults = (given.default_value for _, given in sorted(schema.attributes.items()))
                function.attribute_proto.extend(default for default in defaults if default.name)
                function.ClearField("doc_string")
                function.ClearField("opset_import")
            function.attribute[:] = sorted(schema.attributes)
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
