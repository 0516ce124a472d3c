"""Folders of small decoders, and the logits that they should give."""

import json
import re
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np
import onnxruntime

from engine.nets import F16, F32

from . import architectures
from .architectures import FEATURES, Sizes

START_TOKEN = 5
DTYPES = {"tensor(float)": F32, "tensor(int64)": np.int64, "tensor(int32)": np.int32}


def session(file):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])


@cache
def files_of(architecture, sizes, dtype):
    return getattr(architectures, architecture)(sizes, dtype)


@dataclass(frozen=True)
class Decoder:
    architecture: str
    dtype: np.dtype = F32
    sizes: Sizes = field(default_factory=Sizes)

    def __str__(self):
        return f"{self.architecture}-{self.dtype}"

    @property
    def has_encoder(self):
        return self.architecture.startswith("encoder")

    @property
    def bound(self):
        """The largest relative L2 error of right logits."""
        return 1e-2 if self.dtype == F16 else 1e-4

    def write(self, folder, **config):
        """A setting of None is left out of config.json."""
        folder.mkdir(parents=True, exist_ok=True)
        for name, contents in files_of(self.architecture, self.sizes, self.dtype).items():
            (folder / name).write_bytes(contents)
        usual = {"max_position_embeddings": self.sizes.positions}
        if self.has_encoder:
            usual["decoder_start_token_id"] = START_TOKEN
        (folder / "config.json").write_text(json.dumps(usual | config))
        return folder

    def prompt(self, length, seed=0):
        return (
            np.random.default_rng([length, seed])
            .integers(0, self.sizes.vocabulary, length)
            .tolist()
        )

    def source(self, seed=0):
        """The encoder's inputs, of a length that depends on the seed, with padding at the end."""
        if not self.has_encoder:
            return {}
        length = 7 + 3 * seed
        frames = np.random.default_rng(seed).standard_normal((1, length, FEATURES), F32)
        return {
            "input_features": frames,
            "attention_mask": np.int64([np.arange(length) < length - 2]),
        }

    @cached_property
    def _sessions(self):
        files = files_of(re.sub("_(merged|fused|genai)$", "", self.architecture), self.sizes, F32)
        names = ["encoder_model.onnx", "decoder_model.onnx"] if self.has_encoder else ["model.onnx"]
        return [session(files[name]) for name in names]

    def expected_logits(self, tokens, source=None):
        """A row for each token, from ONNX Runtime in float32, in one request with no past."""
        known = {
            "input_ids": [tokens],
            "attention_mask": [[1] * len(tokens)],
            "position_ids": [range(len(tokens))],
        }
        if self.has_encoder:
            known["encoder_hidden_states"] = self._sessions[0].run(None, source)[0]
            known["encoder_attention_mask"] = source["attention_mask"]
        feed = {}
        for port in self._sessions[-1].get_inputs():
            empty = [{"batch": 1, "past": 0}.get(size, size) for size in port.shape]
            value = known[port.name] if port.name in known else np.zeros(empty)
            if port.shape[0] == 3:
                value = [value] * 3
            feed[port.name] = np.asarray(value, DTYPES[port.type])
        return self._sessions[-1].run(["logits"], feed)[0][0]

    def assert_logits(self, got, tokens, source=None):
        """`got` should be the logits that follow `tokens`."""
        assert relative_error(got, self.expected_logits(tokens, source)[-1]) <= self.bound

    def assert_greedy(self, tokens, first, source=None):
        """Each token from `first` on should be the likeliest, or in float16 as good as tied."""
        rows = self.expected_logits(tokens[:-1], source)[first - 1 :]
        assert len(rows) > 0
        shortfall = rows.max(axis=1) - rows[np.arange(len(rows)), tokens[first:]]
        np.testing.assert_array_less(shortfall, 3 * self.bound * rows.std())


def relative_error(got, expected):
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


LLAMA, GPT2 = Decoder("llama"), Decoder("gpt2")
ENCODER_DECODER = Decoder("encoder_decoder")
HYBRID = Decoder("genai_hybrid")
WITH_STATES = [HYBRID, Decoder("genai_hybrid", F16), Decoder("recurrent")]
USUAL_CACHES = [
    LLAMA,
    Decoder("llama", F16),
    GPT2,
    Decoder("gpt2", F16),
    Decoder("genai"),
    Decoder("genai", F16),
    Decoder("genai_int4", F16),
    Decoder("genai_int8", F16),
    Decoder("genai_gemma_fused"),
    Decoder("genai_gemma_fused", F16),
    Decoder("genai_m_rope"),
    *(Decoder(name, dtype) for name in ("genai_softcap", "genai_sinks") for dtype in (F32, F16)),
    Decoder("genai_experts"),
    Decoder("deepseek"),
    Decoder("gpt_oss"),
    Decoder("genai_experts_int4"),
    *WITH_STATES,
]
WITH_ENCODERS = [
    ENCODER_DECODER,
    Decoder("encoder_decoder_merged"),
    Decoder("encoder_decoder_merged", F16),
]
UNUSUAL_CACHES = [Decoder(name) for name in ("sliding", "cacheless", "encoder_decoder_genai")]
ALL = USUAL_CACHES + WITH_ENCODERS + UNUSUAL_CACHES
