"""A model's tokenizer, and the checks that text passes before it."""

from pathlib import Path
from typing import Any

from ._sources import Source, import_extra, settings_folder
from .errors import BadRequestError, FileError, InvalidModelError

# No real text comes near this, so a longer one need not be tokenised to be refused.
MOST_CHARACTERS_PER_TOKEN = 128


def find_tokenizer(model: Path, given: Source | None) -> Path:
    if given is not None and not Path(given).is_dir():
        return Path(given)
    folder = settings_folder(Path(given or model))
    if not (folder / "tokenizer.json").is_file():
        raise FileError(f"there is no tokenizer.json in {folder}; pass one as `tokenizer`")
    return folder / "tokenizer.json"


def load_tokenizer(path: Path) -> Any:
    """It neither pads nor truncates, whatever its file says."""
    tokenizers = import_extra("tokenizers", "text")
    try:
        tokenizer = tokenizers.Tokenizer.from_file(path)
        tokenizer.padding = tokenizer.truncation = None
        return tokenizer.compile()
    except ValueError as error:
        raise InvalidModelError(f"{path} is not a tokenizer: {error}") from None


def require_text(text: object, name: str) -> None:
    if not isinstance(text, str):
        raise TypeError(f"a {name} is a str, not {type(text).__name__}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise BadRequestError(f"a {name} is not valid Unicode: {error}") from None
