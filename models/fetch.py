"""Fetches files of real models from the Hugging Face Hub into its usual cache.

    python3 models/fetch.py [NAME ...]

prints the path of each file, one to a line. With no name, it fetches them all.
"""

import argparse
import os
import sys
from pathlib import Path
from typing import NamedTuple

import onnx
from huggingface_hub import cached_assets_path, hf_hub_download
from huggingface_hub.errors import EntryNotFoundError


class HubFile(NamedTuple):
    repository: str
    path: str
    float32_source: str | None = None  # what to convert where the Hub does not serve this file


KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
MINILM = "Xenova/all-MiniLM-L6-v2"
FILES = {
    "minilm": HubFile(MINILM, "onnx/model.onnx"),
    "minilm-fp16": HubFile(MINILM, "onnx/model_fp16.onnx", float32_source="minilm"),
    "minilm-quantised": HubFile(MINILM, "onnx/model_quantized.onnx"),
    "minilm-tokenizer": HubFile(MINILM, "tokenizer.json"),
    "piper": HubFile("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro": HubFile(KOKORO, "onnx/model.onnx"),
    "kokoro-tokenizer": HubFile(KOKORO, "tokenizer.json"),
}


def converted_to_float16(source: Path, file: HubFile) -> Path:
    from onnxruntime.transformers.float16 import convert_float_to_float16  # slow to import

    # The source's real name is the hash of its contents, so an update is converted again.
    folder = Path(cached_assets_path("reprise", file.repository, source.resolve().name))
    target = folder / Path(file.path).name
    if not target.exists():
        draft = folder / f"draft-{os.getpid()}.onnx"
        onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), draft)
        draft.replace(target)
    return target


def fetch(name: str) -> Path:
    file = FILES[name]
    try:
        return Path(hf_hub_download(file.repository, file.path))
    except EntryNotFoundError:
        if file.float32_source is None:
            raise
        source = fetch(file.float32_source)
    print(
        f"note: the Hub did not serve {file.path} of {file.repository}; "
        "this is the float32 file, converted to float16 by ONNX Runtime",
        file=sys.stderr,
    )
    return converted_to_float16(source, file)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(FILES))
    for name in parser.parse_args().names or FILES:
        if name not in FILES:
            parser.error(f"'{name}' is not one of {', '.join(FILES)}")
        print(fetch(name))


if __name__ == "__main__":
    main()
