"""Prints sentence-transformers' texts a second in float16, with random weights. Works offline.

python3 sentence_peer.py FOLDER REQUESTS.json DEVICE SECONDS
"""

import itertools
import json
import sys
import tempfile
import time
from pathlib import Path

import torch
import transformers
from sentence_transformers import SentenceTransformer


def main(folder: str, requests_file: str, device: str, seconds: str) -> None:
    requests = json.loads(Path(requests_file).read_text())
    with tempfile.TemporaryDirectory() as own:
        config = transformers.AutoConfig.from_pretrained(folder)
        transformers.AutoModel.from_config(config).save_pretrained(own)
        transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(own)
        model = SentenceTransformer(own, device=device, local_files_only=True).half()
    # cuDNN's attention makes a plan for each new shape, which takes far longer than a request.
    torch.backends.cuda.enable_cudnn_sdp(False)
    for _ in ("to warm up", "to measure"):
        count, start = 0, time.perf_counter()
        for texts in itertools.cycle(requests):
            count += len(model.encode(texts, batch_size=len(texts), normalize_embeddings=True))
            if time.perf_counter() > start + float(seconds):
                break
    print(count / (time.perf_counter() - start))


if __name__ == "__main__":
    main(*sys.argv[1:])
