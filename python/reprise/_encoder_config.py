"""What a model's files say about its embeddings or scores, as sentence-transformers reads them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._sources import import_extra, read_json
from .errors import InvalidModelError, UnsupportedError

Vectors = NDArray[np.float32]
Layer = Callable[[Vectors], Vectors]

# Each mode's flag in older files, in the order in which their results are joined.
_POOLING_FLAGS = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}
_ACTIVATIONS: dict[str, Layer] = {
    "Identity": lambda x: x,
    "ReLU": lambda x: np.maximum(x, 0),
    "Sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    "Tanh": np.tanh,
}
_NO_LIMIT = 10**9  # transformers writes 1e30 for a tokenizer that has none


def normalise(vectors: Vectors) -> Vectors:
    lengths = np.sqrt(np.vecdot(vectors, vectors))[:, None]
    return np.asarray(vectors / np.maximum(lengths, 1e-12))


def _activation(name: str) -> Layer:
    if not name.startswith("torch.") or name.rpartition(".")[2] not in _ACTIVATIONS:
        raise UnsupportedError(f"the activation {name} is not one of {', '.join(_ACTIVATIONS)}")
    return _ACTIVATIONS[name.rpartition(".")[2]]


def _dense(folder: Path) -> Layer:
    settings = read_json(folder / "config.json")
    if not (folder / "model.safetensors").is_file():
        raise UnsupportedError(f"the dense layer in {folder} has no model.safetensors")
    stored = import_extra("safetensors.numpy", "text").load_file(folder / "model.safetensors")
    weights = {name: array.astype(np.float32) for name, array in stored.items()}
    matrix, bias = weights["linear.weight"], weights.get("linear.bias", np.float32(0))
    activate = _activation(settings.get("activation_function", "torch.nn.Tanh"))
    ports = {settings.get(f"module_{side}_name") for side in ("input", "output")}
    if settings.get("use_residual") or ports - {None, "sentence_embedding"}:
        raise UnsupportedError(f"the dense layer in {folder} has a residual, or works on tokens")
    return lambda vectors: activate(vectors @ matrix.T + bias)


class EncoderConfig:
    """With no modules.json, an embedding is the normalised mean of the tokens."""

    def __init__(self, folder: Path) -> None:
        self.pooling = ["mean"]
        self.pools_prompt = True
        self.layers: list[Layer] = [normalise]
        self.has_modules = (folder / "modules.json").exists()
        try:
            self._read_settings(folder)
            if self.has_modules:
                self._read_modules(folder)
        except (AttributeError, KeyError, TypeError) as error:
            raise InvalidModelError(f"the settings in {folder} are malformed: {error!r}") from None

    def _read_settings(self, folder: Path) -> None:
        model = read_json(folder / "config.json")
        transformer = read_json(folder / "sentence_bert_config.json")
        whole = read_json(folder / "config_sentence_transformers.json")
        for key in ("processing_kwargs", "query_length", "document_length"):
            if transformer.get(key):
                raise UnsupportedError(f"{key} in sentence_bert_config.json is not supported")
        limits = [
            read_json(folder / "tokenizer_config.json").get("model_max_length"),
            model.get("max_position_embeddings"),
        ]
        self.max_length: int | None = transformer.get("max_seq_length") or min(
            (int(limit) for limit in limits if limit and 0 < limit < _NO_LIMIT), default=None
        )
        self.pad_token: int = model.get("pad_token_id") or 0
        self.lowers_case = bool(transformer.get("do_lower_case"))
        prompts = (whole.get("prompts") or {}).items()
        self.prompts: dict[str, str] = {name: prompt or "" for name, prompt in prompts}
        self.default_prompt_name: str | None = whole.get("default_prompt_name")
        self.dimensions: int | None = whole.get("truncate_dim")
        self._score_activation: str = (
            whole.get("activation_fn")
            or (model.get("sentence_transformers") or {}).get("activation_fn")
            or model.get("sbert_ce_default_activation_function")
            or "torch.nn.Sigmoid"
        )

    def score_activation(self) -> Layer:
        return _activation(self._score_activation)

    def _read_modules(self, folder: Path) -> None:
        self.layers = []
        for at, module in enumerate(read_json(folder / "modules.json", list)):
            path = Path(module["path"])
            if path.is_absolute() or ".." in path.parts:
                raise InvalidModelError(f"the module {path} is not inside the model's folder")
            is_own = module["type"].startswith("sentence_transformers.")
            match at, is_own and module["type"].rpartition(".")[2]:
                case (0, "Transformer") | (_, "Dropout"):
                    pass
                case 1, "Pooling":
                    self._read_pooling(folder / path / "config.json")
                case _, "Dense" if at > 1:
                    self.layers.append(_dense(folder / path))
                case _, "Normalize" if at > 1:
                    self.layers.append(normalise)
                case _:
                    raise UnsupportedError(
                        f"module {at} of modules.json is {module['type']}; only a Transformer "
                        "and a Pooling, then Dense and Normalize modules, are supported"
                    )

    def _read_pooling(self, file: Path) -> None:
        settings: dict[str, Any] = read_json(file)
        if not settings:
            raise InvalidModelError(f"modules.json names {file}, which is missing or empty")
        flagged = [m for m, flag in _POOLING_FLAGS.items() if settings.get(f"pooling_mode_{flag}")]
        modes = settings.get("pooling_mode") or flagged or "mean"
        self.pooling = [modes] if isinstance(modes, str) else list(modes)
        self.pools_prompt = settings.get("include_prompt", True)
        if unknown := set(self.pooling) - set(_POOLING_FLAGS):
            raise UnsupportedError(f"the pooling mode {min(unknown)!r} is not supported")
