"""Each application doing its real job, as its users write it: jobs.py NAME FOLDER RESULTS.npz

Nothing here knows of Reprise. FOLDER holds the models and inputs, which `jobs.py prepare` writes.
"""

import contextlib
import shutil
import sys
from pathlib import Path

import numpy as np

SENTENCE = "Alexa. Hey Jarvis, what is the weather today? Set a timer for five minutes."
LINES = ["Invoice 2041: total $318.50", "The quick brown fox", "Due on 12 March", "Thank you"]
TEXTS = [" ".join([LINES[n % 4]] * (1 + n % 5)) + f" {n}" for n in range(24)]
MINILM = "Xenova/all-MiniLM-L6-v2"


def prepare():
    import torch
    import ultralytics
    from huggingface_hub import hf_hub_download
    from PIL import Image, ImageDraw, ImageFont

    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    for repository, file, name in [
        ("rhasspy/piper-voices", voice, "piper.onnx"),
        ("rhasspy/piper-voices", voice + ".json", "piper.onnx.json"),
        ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx", "kokoro.onnx"),
    ]:
        shutil.copy(hf_hub_download(repository, file), name)
    random = np.random.default_rng(0)
    np.savez("voices.npz", seeded=np.float32(random.normal(0, 0.1, (510, 1, 256))))

    wave = piper()["audio"]
    wave = np.interp(np.arange(0, len(wave), 22050 / 16000), np.arange(len(wave)), wave)
    wave = np.concatenate([np.zeros(16000), wave, np.zeros(48000), wave[:24000], np.zeros(16000)])
    np.save("speech.npy", np.float32(wave / 2 + random.normal(0, 1e-3, len(wave))))

    page = Image.new("RGB", (640, 320), "white")
    for row, line in enumerate(LINES):
        ImageDraw.Draw(page).text((20, 20 + 72 * row), line, "black", ImageFont.load_default(40))
    page.save("page.png")

    # Seeded weights need statistics, or the activations vanish. Without the bias, the layers are
    # chaotic: ONNX Runtime's own scores are then 3e-5 from those in float64.
    torch.manual_seed(0)
    yolo = ultralytics.YOLO("yolo11n.yaml")
    for module in yolo.model.train().modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            torch.nn.init.constant_(module.bias, 2)
    image = torch.tensor(np.float32(page.resize((640, 640))) / 255).permute(2, 0, 1)
    with torch.no_grad():
        yolo.model(torch.stack([image, torch.rand(3, 640, 640)]))
    yolo.export(format="onnx", simplify=False)
    return {}


def piper():
    from piper import PiperVoice, SynthesisConfig

    no_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    chunks = PiperVoice.load("piper.onnx").synthesize(SENTENCE, no_noise)
    return {"audio": np.concatenate([chunk.audio_float_array for chunk in chunks])}


def kokoro():
    from kokoro_onnx import Kokoro

    audio, _ = Kokoro("kokoro.onnx", "voices.npz").create(SENTENCE, "seeded", trim=False)
    return {"audio": audio}


def faster_whisper():
    from faster_whisper.vad import get_speech_timestamps

    spans = get_speech_timestamps(np.load("speech.npy"))
    return {"spans": [(span["start"], span["end"]) for span in spans]}


def silero_vad():
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model, audio = load_silero_vad(onnx=True), torch.tensor(np.load("speech.npy"))
    spans = [(span["start"], span["end"]) for span in get_speech_timestamps(audio, model)]
    return {"spans": spans, "speech": model.audio_forward(audio, 16000)}


def openwakeword():
    from openwakeword.model import Model

    model, audio = Model(vad_threshold=0.1), np.int16(np.load("speech.npy") * 32767)
    frames = [model.predict(audio[at : at + 1280]) for at in range(0, len(audio) - 1280, 1280)]
    return {"scores": [list(map(float, frame.values())) for frame in frames]}


def magika():
    from magika import Magika

    files = ["piper.onnx.json", "page.png", "voices.npz", __file__]
    found = Magika().identify_paths(list(map(Path, files)))
    return {"labels": [str(f.output.label) for f in found], "scores": [f.score for f in found]}


def rapidocr():
    from rapidocr import RapidOCR

    read = RapidOCR()("page.png")
    return {"lines": read.txts, "boxes": read.boxes, "scores": read.scores}


def fastembed(**options):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    TextEmbedding.add_custom_model(MINILM, PoolingType.MEAN, True, ModelSource(hf=MINILM), dim=384)
    model = TextEmbedding(MINILM, cache_dir="fastembed")
    return {"embeddings": list(model.embed(TEXTS, batch_size=5, **options))}


def fastembed_parallel():
    return fastembed(parallel=2)


def sentence_transformers():
    from sentence_transformers import SentenceTransformer

    file = {"file_name": "onnx/model.onnx"}
    model = SentenceTransformer(MINILM, backend="onnx", model_kwargs=file)
    return {"embeddings": model.encode(TEXTS, batch_size=5)}


def optimum():
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    model = ORTModelForFeatureExtraction.from_pretrained(
        MINILM, subfolder="onnx", file_name="model.onnx", use_io_binding=True
    )
    tokens = AutoTokenizer.from_pretrained(MINILM)(TEXTS, padding=True, return_tensors="pt")
    assert model.use_io_binding
    return {"states": model(**tokens).last_hidden_state}


def ultralytics():
    from ultralytics import YOLO

    # With seeded weights, the weaker boxes lie on blank paper and tie.
    (found,) = YOLO("yolo11n.onnx", task="detect")("page.png", conf=0.0045)
    return {"classes": found.boxes.cls.int(), "boxes": found.boxes.xyxy, "scores": found.boxes.conf}


if __name__ == "__main__":
    job, folder, results = sys.argv[1:]
    np.random.seed(0)
    with contextlib.chdir(folder):
        np.savez(results, **globals()[job]())
