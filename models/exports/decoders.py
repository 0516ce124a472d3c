"""Exports real decoders from the Hugging Face Hub, with Optimum or with ONNX Runtime GenAI.

    PYTHONPATH=models python3 -m exports.decoders optimum OUT_DIR [NAME ...] [--toy]
    PYTHONPATH=models python3 -m exports.decoders genai OUT_DIR [NAME ...] [--toy]

writes a folder for each model and form, and keeps those that are there already. NAME.expected holds
what transformers generates. The two exporters need different versions of transformers;
scripts/test-generation sets up both. With --toy, each model has two narrow layers and seeded
weights.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

from common.hub_decoders import DECODERS, HubDecoder
from exports.greedy_reference import write_expected

Export = Callable[[Path, Path], None]
MERGED, FIRST, LATER = (
    f"decoder_{part}.onnx" for part in ("model_merged", "model", "with_past_model")
)
TOY_FILES = (".onnx", "config.json", ".npz")  # a tokenizer would outweigh the model
TOY_TOKENS = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0, "vocab_size": 512}


def save_toy(decoder: HubDecoder, folder: Path) -> Path:
    config = transformers.AutoConfig.from_pretrained(decoder.source())
    config.update(TOY_TOKENS | decoder.toy)
    torch.manual_seed(0)
    model = getattr(transformers, decoder.auto_class).from_config(config).float()
    for name, weight in model.named_parameters():  # alike in every version of transformers
        if weight.ndim == 2:
            weight.data.normal_(0, 0.1, generator=torch.manual_seed(zlib.crc32(name.encode())))
    model.save_pretrained(folder)
    for file in decoder.source().glob("tokenizer*"):  # GenAI's builder wants one
        shutil.copyfile(file, folder / file.name)
    return folder


def with_optimum(decoder: HubDecoder, dtype: str, source: Path, out: Path) -> None:
    from optimum.exporters.onnx import main_export

    task = f"{decoder.task}-with-past"
    main_export(str(source), out, task, dtype=dtype, do_validation=False)


def in_two_files(decoder: HubDecoder, whole: Path, source: Path, out: Path) -> None:
    """Adds a file for the first step to a decoder, and merges the two, as Optimum 1 did."""
    from optimum.exporters.onnx import export
    from optimum.exporters.tasks import TasksManager
    from optimum.onnx import merge_decoders

    dtype = torch.float16 if whole.name.endswith("fp16") else torch.float32
    model = getattr(transformers, decoder.auto_class).from_pretrained(source, dtype=dtype)
    make_config: Any = TasksManager.get_exporter_config_constructor(
        "onnx", model, task=decoder.task, library_name="transformers"
    )
    config = make_config(model.config, use_past=True, use_past_in_inputs=False)
    copy_part(whole, [], out)
    (out / LATER).hardlink_to(whole / "model.onnx")
    export(model, config, out / FIRST, disable_dynamic_axes_fix=True)
    merge_decoders(out / FIRST, out / LATER, save_path=out / MERGED)


def copy_part(whole: Path, names: list[str], out: Path) -> None:
    out.mkdir(exist_ok=True)
    for file in whole.iterdir():
        if file.suffix == ".json" or file.name in names:
            (out / file.name).hardlink_to(file)


def unmerged(merged: Path, _source: Path, out: Path) -> None:
    copy_part(merged, ["encoder_model.onnx", FIRST, LATER], out)


def with_genai(precision: str, provider: str, source: Path, out: Path) -> None:
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
    with tempfile.TemporaryDirectory() as cache:
        flags = ["-i", str(source), "-o", str(out), "-p", precision, "-e", provider, "-c", cache]
        subprocess.run(builder + flags, check=True, stdout=subprocess.DEVNULL)


def forms(exporter: str, name: str, out: Path, toy: bool) -> Iterator[tuple[str, Export]]:
    """Each folder's name, and what writes it. A later form may read an earlier one."""
    decoder = DECODERS[name]
    if exporter == "genai":
        if name == "smollm2":
            for precision, provider in (("fp16", "cuda"), ("int4", "cuda"), ("fp32", "cpu")):
                yield f"{name}-genai-{precision}", partial(with_genai, precision, provider)
        return
    yield f"{name}.expected", partial(write_expected, decoder)
    suffixes = {"fp32": ""} | ({"fp16": "-fp16"} if toy and decoder.exports_in_float16 else {})
    for dtype, suffix in suffixes.items():
        whole = merged = f"{name}{suffix}"
        yield whole, partial(with_optimum, decoder, dtype)
        if decoder.task == "text-generation":
            merged = f"{name}-merged{suffix}"
            yield merged, partial(in_two_files, decoder, out / whole)
        yield f"{name}-unmerged{suffix}", partial(unmerged, out / merged)


def export_forms(exporter: str, name: str, out: Path, toy: bool) -> None:
    with tempfile.TemporaryDirectory(dir=out) as scratch:
        decoder = DECODERS[name]
        source = save_toy(decoder, Path(scratch, "source")) if toy else decoder.source()
        for form, write in forms(exporter, name, out, toy):
            if not (out / form).exists():
                draft = Path(scratch, form)
                write(source, draft)
                for file in draft.iterdir():
                    if toy and not any(part in file.name for part in TOY_FILES):
                        file.unlink()
                draft.rename(out / form)
            print(out / form, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("exporter", choices=["optimum", "genai"])
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(DECODERS))
    parser.add_argument("--toy", action="store_true")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    for name in args.names or DECODERS:
        if name not in DECODERS:
            parser.error(f"'{name}' is not one of {', '.join(DECODERS)}")
        export_forms(args.exporter, name, args.out, args.toy)


if __name__ == "__main__":
    main()
