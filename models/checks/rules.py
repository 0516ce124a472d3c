"""Checks that a model's own rules for generation give the tokens of transformers' generate().

    PYTHONPATH=models python3 -m checks.rules export DIR [--full-bart]
    PYTHONPATH=models python3 -m checks.rules check DIR [-- FLAGS FOR INFER]

The first needs Optimum, and the second ONNX Runtime GenAI; scripts/test-generation sets up both.
Whisper-tiny hears speech from espeak-ng. BART has bart-large-cnn's settings and seeded weights at
toy size, or with --full-bart that model's own. The exit status is 1 if a case failed.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import wave
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from common.hub_decoders import DECODERS, HubDecoder
from common.infer_tool import DEFAULT_PROGRAM, Infer
from common.reference import Array
from exports.decoders import copy_part, with_genai
from exports.greedy_reference import PROMPTS, SAMPLE_RATE

WHISPER = DECODERS["whisper-tiny"]
BART = HubDecoder(
    "facebook/bart-large-cnn",
    "text2text-generation",
    "AutoModelForSeq2SeqLM",
    {
        "num_hidden_layers": 1,
        "encoder_layers": 1,
        "decoder_layers": 2,
        "d_model": 32,
        "init_std": 0.3,
    }
    | {f"{part}_ffn_dim": 64 for part in ("encoder", "decoder")}
    | {f"{part}_attention_heads": 2 for part in ("encoder", "decoder")},
)
STORY = (
    "The ferry left the harbour shortly after dawn. A thin fog lay on the water, and the gulls "
    "followed us as far as the lighthouse. My sister counted the islands while I read the map. "
    "At noon the wind turned, and the captain asked everyone to go below. We ate bread and cheese, "
    "and played cards until the rain had passed. In the evening we saw the town, with its red "
    "roofs and its tall church. Our grandmother was waiting on the pier."
)
# The voice, what it says, and generate()'s keywords.
CLIPS: list[tuple[str, str, dict[str, str]]] = [
    ("en-us", "Please close the window before you leave.", {}),
    ("en-us", STORY, {}),
    ("fr", "Le train pour Paris part à sept heures du matin.", {}),
    ("de", "Guten Morgen, wie geht es Ihnen heute?", {}),
    ("es", "Buenos días, me gustaría un café con leche.", {}),
    ("fr", "Le train pour Paris part à sept heures du matin.", {"language": "french"}),
    ("de", "Guten Morgen, wie geht es Ihnen heute?", {"language": "de", "task": "translate"}),
    ("es", "Buenos días, me gustaría un café con leche.", {"task": "translate"}),
]

Case = tuple[Path, dict[str, Array], list[object], list[int]]


def export(folder: Path, full_bart: bool) -> None:
    from optimum.exporters.onnx import main_export

    def write(decoder: HubDecoder, source: Path, name: str) -> None:
        if not (folder / name / "decoder_model_merged.onnx").exists():
            main_export(
                str(source), folder / name, f"{decoder.task}-with-past", do_validation=False
            )

    write(WHISPER, WHISPER.source(), "whisper")
    bart = folder / "bart-source"
    if full_bart and not bart.exists():
        bart.symlink_to(BART.source())
    elif not bart.exists():
        torch.manual_seed(0)
        config = transformers.AutoConfig.from_pretrained(BART.repository, **BART.toy)
        transformers.AutoModelForSeq2SeqLM.from_config(config).save_pretrained(bart)
        transformers.GenerationConfig.from_pretrained(BART.repository).save_pretrained(bart)
    write(BART, bart, "bart")


def spoken(voice: str, words: str) -> Array:
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        subprocess.run(["espeak-ng", "-v", voice, "-s", "160", "-w", file.name, words], check=True)
        with wave.open(file.name) as sound:
            samples = np.frombuffer(sound.readframes(sound.getnframes()), np.int16) / 2**15
            count = len(samples) * SAMPLE_RATE // sound.getframerate()
    return np.asarray(np.fft.irfft(np.fft.rfft(samples), count) * count / len(samples))


def whisper_cases(folder: Path) -> Iterator[Case]:
    source = WHISPER.source()
    if not (folder / "whisper-genai" / "genai_config.json").exists():
        with_genai("fp32", "cpu", source, folder / "whisper-genai")
    model = transformers.WhisperForConditionalGeneration.from_pretrained(source)
    listen = transformers.AutoFeatureExtractor.from_pretrained(source)
    room = model.config.max_target_positions - 4  # after the start tokens
    for form, port in (("whisper", "input_features"), ("whisper-genai", "audio_features")):
        if form == "whisper-genai":  # the builder leaves these out
            model.generation_config.update(suppress_tokens=None, begin_suppress_tokens=None)
        for voice, words, keywords in CLIPS:
            heard = listen(spoken(voice, words), sampling_rate=SAMPLE_RATE, return_tensors="pt")
            [tokens] = model.generate(**heard, **keywords, num_beams=1).tolist()
            flags: list[object] = [f"--{key}={value}" for key, value in keywords.items()]
            flags += ["--max-new-tokens", room]
            inputs = {port: heard.input_features.numpy()}
            # generate() leaves out the end of the text.
            yield folder / form, inputs, flags, [*tokens, model.config.eos_token_id][:room]


def bart_cases(folder: Path, scratch: Path) -> Iterator[Case]:
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder / "bart-source")
    tokenizer = transformers.AutoTokenizer.from_pretrained(BART.repository)

    def generated(ids: list[int], num_beams: int = 1, **keywords: Any) -> list[int]:
        tokens = model.generate(torch.tensor([ids]), num_beams=num_beams, **keywords)
        return list(tokens[0, 1:].tolist())

    def form_with(name: str, rules: dict[str, Any]) -> Path:
        form = scratch / name
        copy_part(folder / "bart", ["encoder_model.onnx", "decoder_model_merged.onnx"], form)
        settings = json.loads((form / "generation_config.json").read_text())
        (form / "generation_config.json").unlink()
        (form / "generation_config.json").write_text(json.dumps(settings | rules))
        return form

    for number, prompt in enumerate([STORY, *PROMPTS[1:4]]):
        ids = tokenizer(prompt).input_ids
        own = generated(ids)
        yield folder / "bart", {"input_ids": np.array([ids])}, ["--num-beams", 1], own[:64]
        count: list[object] = ["--max-new-tokens", 141]
        yield folder / "bart", {"input_ids": np.array([ids])}, [*count, "--num-beams", 1], own
        searched = generated(ids, model.generation_config.num_beams)
        yield folder / "bart", {"input_ids": np.array([ids])}, count, searched

        # The end of the text is favoured, so that beams finish at many lengths.
        for kind, (stop, power) in enumerate(
            [(True, 2.0), (False, 1.0), ("never", 0.8), (False, -0.5)]
        ):
            search: dict[str, Any] = {
                "num_beams": 2 + number,
                "early_stopping": stop,
                "length_penalty": power,
                "min_length": 5,
                "sequence_bias": [[[model.config.eos_token_id], 5.0 + number / 2]],
            }
            form = form_with(f"bart-beams-{number}-{kind}", search)
            expected = generated(ids, max_new_tokens=30, repetition_penalty=1.2, **search)
            flags: list[object] = ["--max-new-tokens", 30, "--repetition-penalty", 1.2]
            yield form, {"input_ids": np.array([ids])}, flags, expected

        # Rules that bart-large-cnn does not have, aimed at what it says without them.
        ids = ids[:-1] + own[20:30] + ids[-1:]
        liked = generated(ids)
        rules: dict[str, Any] = {
            "begin_suppress_tokens": liked[1:2] * (number % 2),
            "suppress_tokens": liked[9:10],
            "bad_words_ids": [liked[2:4], liked[12:13], liked[14:17]],
            "sequence_bias": [[liked[4:6], -3.0], [liked[20:21], 2.0]],
            "encoder_no_repeat_ngram_size": number + 1,
            "min_new_tokens": 10 * number,
            "num_beams": 1 + number // 2,
        }
        form = form_with(f"bart-{number}", rules)
        expected = generated(ids, max_new_tokens=40, **rules)
        yield form, {"input_ids": np.array([ids])}, ["--max-new-tokens", 40], expected


def check(folder: Path, infer: Infer) -> bool:
    results = []
    with tempfile.TemporaryDirectory(dir=folder) as name:
        scratch = Path(name)
        for form, inputs, flags, expected in [*whisper_cases(folder), *bart_cases(folder, scratch)]:
            np.savez(scratch / "source.npz", allow_pickle=False, **inputs)
            line = infer("generate", form, "--input", scratch / "source.npz", *flags)
            got = [int(word) for word in line.split(",")]
            results.append(got == expected)
            verdict = f"{len(got)} tokens are equal" if results[-1] else f"{got}, not {expected}"
            print("PASS" if results[-1] else "FAIL", form.name, *flags, f": {verdict}", flush=True)
    return all(results)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("step", choices=["export", "check"])
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--full-bart", action="store_true")
    parser.add_argument("--infer", type=Path, default=DEFAULT_PROGRAM, metavar="PATH")
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    args = parser.parse_args(sys.argv[1:split])
    if args.step == "check":
        return 0 if check(args.folder, Infer(args.infer, sys.argv[split + 1 :])) else 1
    args.folder.mkdir(parents=True, exist_ok=True)
    export(args.folder, args.full_bart)
    return 0


if __name__ == "__main__":
    sys.exit(main())
