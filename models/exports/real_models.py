"""Writes published models, with their own weights, as cases for `infer test`.

    PYTHONPATH=models python3 -m exports.real_models OUT_DIR [gpt2 piper ...]

Each is fetched from the Hugging Face Hub, and exported unless it is published as ONNX.
Check them with --rel-l2 1e-4.
"""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import timm
import transformers

from common.kokoro import ANGLE, SINE, with_pytorchs_angle
from common.reference import Tensors, write_data_sets
from exports.cut_case import write_cut_case
from exports.exporting import (
    Subject,
    add_data_sets,
    exported_case,
    noise,
    rng,
    sentences,
    signals,
    write_cases,
)
from fetch import fetch
from minilm_case import write_case as write_minilm_case

HIDDEN = ["last_hidden_state"]


def text_model(kind: type, repository: str, field: str) -> Subject:
    model = kind.from_pretrained(repository)  # type: ignore[attr-defined]
    return Subject(model, [sentences(30000, *size) for size in ((2, 9), (3, 37), (1, 64))], [field])


def resnet18() -> Subject:
    model = timm.create_model("resnet18.a1_in1k", pretrained=True)
    return Subject(model, signals("image", (2, 3, 224, 224), (1, 3, 161, 200)))


def dinov2() -> Subject:
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    return Subject(model, signals("pixel_values", (2, 3, 112, 140), (1, 3, 224, 224)), HIDDEN)


def detr() -> Subject:
    model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    requests = signals("pixel_values", (2, 3, 128, 160), (1, 3, 250, 333))
    return Subject(model, requests, ["logits", "pred_boxes"])


def wav2vec2() -> Subject:
    model = transformers.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    return Subject(model, signals("input_values", (2, 8000), (1, 23456)), ["logits"])


def whisper() -> Subject:
    model = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    return Subject(model, signals("input_features", (2, 80, 3000), (1, 80, 3000)), HIDDEN)


def link_published(name: str, folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    link = folder / "model.onnx"
    link.unlink(missing_ok=True)
    link.symlink_to(fetch(name))
    return folder


def quantised_minilm(folder: Path) -> None:
    write_minilm_case(fetch("minilm-quantised"), folder / "whole")
    write_cut_case(folder / "whole", folder, before=["DynamicQuantizeLinear"])


def piper(folder: Path) -> None:
    silent_noise = np.array([0, 1, 0], np.float32)  # the middle scale is the speech's length
    requests = [
        {
            "input": rng.integers(1, 100, (1, length)),
            "input_lengths": np.array([length]),
            "scales": silent_noise,
        }
        for length in (11, 30)
    ]
    add_data_sets(link_published("piper", folder), requests)


def kokoro(folder: Path) -> None:
    """It takes the sine of a phase in the thousands, and then the angle of values next to zero.
    checks/speech.py judges the whole of it."""
    vocabulary = json.loads(fetch("kokoro-tokenizer").read_text())["model"]["vocab"]
    style = noise(1, 256) / 10  # in place of a voice
    requests: list[Tensors] = [
        {
            "input_ids": np.array([[0, *(vocabulary[sound] for sound in phonemes), 0]]),
            "style": style,
            "speed": np.ones(1, np.float32),
        }
        for phonemes in ("həlˈoʊ wˈɜːld.", "wˌʌt ɪz ðə wˈɛðɚ tədˈeɪ?")  # noqa: RUF001
    ]
    reference = with_pytorchs_angle(fetch("kokoro"))
    write_data_sets(link_published("kokoro", folder / "whole"), reference, requests)
    write_cut_case(folder / "whole", folder, before=[SINE], given=[ANGLE])


EXPORTED: dict[str, Callable[[], Subject]] = {
    "distilbert": lambda: text_model(
        transformers.AutoModel, "distilbert/distilbert-base-uncased", "last_hidden_state"
    ),
    "roberta": lambda: text_model(
        transformers.AutoModel, "FacebookAI/roberta-base", "last_hidden_state"
    ),
    "gpt2": lambda: text_model(
        transformers.AutoModelForCausalLM, "openai-community/gpt2", "logits"
    ),
    "resnet18": resnet18,
    "dinov2": dinov2,
    "detr": detr,
    "wav2vec2": wav2vec2,
    "whisper": whisper,
}
PUBLISHED = {"minilm-quantised": quantised_minilm, "piper": piper, "kokoro": kokoro}

if __name__ == "__main__":
    exported = {name: exported_case(make, "torchscript") for name, make in EXPORTED.items()}
    write_cases(__doc__, exported | PUBLISHED)
