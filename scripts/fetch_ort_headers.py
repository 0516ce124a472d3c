"""Puts ONNX Runtime's C and C++ headers into a folder: fetch_ort_headers.py FOLDER

Its Python package has none, so they come from conda-forge.
"""

import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

import rattler

# Later releases keep this one's ABI.
PACKAGE = "onnxruntime-cpp ==1.24.2 *cpu"


async def fetch(folder: Path) -> None:
    [records] = await rattler.Gateway().query(
        ["conda-forge"], ["linux-64"], [PACKAGE], recursive=False
    )
    with tempfile.TemporaryDirectory() as prefix:
        await rattler.install(records[:1], prefix, show_progress=False)
        shutil.copytree(
            Path(prefix, "include/onnxruntime/core/session"), folder, dirs_exist_ok=True
        )


if __name__ == "__main__":
    asyncio.run(fetch(Path(sys.argv[1])))
