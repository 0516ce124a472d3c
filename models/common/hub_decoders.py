"""The real models on which generation is checked."""

from pathlib import Path
from typing import Any, NamedTuple

NEW_TOKENS = 64


class HubDecoder(NamedTuple):
    repository: str
    task: str  # Optimum's name for it
    auto_class: str
    toy: dict[str, Any]  # the settings that make it small
    exports_in_float16: bool = True  # if not, Optimum writes a file whose types disagree

    def source(self) -> Path:
        from huggingface_hub import snapshot_download  # checking exported files does not need it

        files = ["*.json", "*.txt", "*.model", "model.safetensors"]
        return Path(snapshot_download(self.repository, allow_patterns=files))


DECODERS = {
    "smollm2": HubDecoder(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "text-generation",
        "AutoModelForCausalLM",
        {
            "num_hidden_layers": 2,
            "hidden_size": 128,
            "intermediate_size": 256,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": 64,
            "max_position_embeddings": 1024,
            "initializer_range": 0.1,
        },
    ),
    "distilgpt2": HubDecoder(
        "distilbert/distilgpt2",
        "text-generation",
        "AutoModelForCausalLM",
        {"n_layer": 2, "n_embd": 128, "n_head": 2, "n_positions": 256, "initializer_range": 0.1},
        exports_in_float16=False,
    ),
    "t5-small": HubDecoder(
        "google-t5/t5-small",
        "text2text-generation",
        "AutoModelForSeq2SeqLM",
        {"num_layers": 2, "num_decoder_layers": 2, "d_model": 64, "d_ff": 128, "num_heads": 2},
    ),
    "whisper-tiny": HubDecoder(
        "openai/whisper-tiny",
        "automatic-speech-recognition",
        "AutoModelForSpeechSeq2Seq",
        {
            "encoder_layers": 1,
            "decoder_layers": 2,
            "d_model": 128,
            "encoder_attention_heads": 2,
            "decoder_attention_heads": 2,
            "encoder_ffn_dim": 64,
            "decoder_ffn_dim": 128,
            "decoder_start_token_id": 1,
            "forced_decoder_ids": None,
            "suppress_tokens": None,
            "begin_suppress_tokens": None,
            "init_std": 0.1,
        },
        exports_in_float16=False,
    ),
}
