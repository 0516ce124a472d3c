"""Two types of one name link in silence, and then one is destroyed by the other's destructor."""

import re
from collections import defaultdict

from cli.support import ROOT

FOLDERS = ["runtime", "ops", "loaders", "graphs", "engine", "toolkit", "api", "cli"]
UNNAMED_NAMESPACE = re.compile(r"^namespace \{.*?^\}  // namespace$", re.S | re.M)
DEFINITION = re.compile(r"^(?:struct|class|enum class) (\w+)(?: final)?(?: :[^;{]*)? \{", re.M)


def test_no_two_types_share_a_name():
    files = defaultdict(list)
    for file in (file for folder in FOLDERS for file in (ROOT / folder).rglob("*")):
        if file.suffix in (".h", ".cpp") and file.name != "no_cuda.cpp":
            source = UNNAMED_NAMESPACE.sub("", file.read_text())
            namespaces = tuple(re.findall(r"^namespace ([\w:]+)", source, re.M))
            for name in DEFINITION.findall(source):
                files[namespaces, name].append(str(file.relative_to(ROOT)))
    assert len(files) > 100
    assert [places for places in files.values() if len(places) > 1] == []
