"""Tokenises a rendered chat so that only the template, and no message, makes special tokens."""

import re
import secrets
from collections.abc import Mapping
from typing import Any


class SpecialTokens:
    """`hide` disguises their spellings before a template sees them, and `encode` undoes that."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        special = {id_: token for id_, token in tokenizer.added_tokens.items() if token.special}
        self._ids = {token.content: id_ for id_, token in special.items()}
        self._tokens = {token.content: token for token in special.values()}
        spellings = "|".join(map(re.escape, sorted(self._ids, key=len, reverse=True))) or "(?!)"
        self._spelling = re.compile(f"({spellings})")
        self._first_character = re.compile(f"(?={spellings}).", re.DOTALL)
        # Digits pass through a template's filters, such as tojson and upper.
        self._mark = str(secrets.randbits(128))
        self._disguise = re.compile(self._mark + r"(\d{7})")

    def hide(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._first_character.sub(lambda m: f"{self._mark}{ord(m[0]):07}", value)
        if isinstance(value, Mapping):
            return {self.hide(key): self.hide(inner) for key, inner in value.items()}
        return list(map(self.hide, value)) if isinstance(value, list | tuple) else value

    def encode(self, rendered: str) -> list[int]:
        if self._mark not in rendered:
            return list(self._tokenizer.encode(rendered, add_special_tokens=False).ids)
        ids: list[int] = []
        parts = self._spelling.split(rendered)  # text and special tokens, in turn
        for at, part in enumerate(parts):
            if at % 2 == 1:
                ids.append(self._ids[part])
                continue
            if at > 0 and self._tokens[parts[at - 1]].rstrip:
                part = part.lstrip()
            if at + 1 < len(parts) and self._tokens[parts[at + 1]].lstrip:
                part = part.rstrip()
            text = self._disguise.sub(lambda match: chr(int(match[1])), part)
            ids += self._tokenizer.encode(
                text, add_special_tokens=False, encode_special_tokens=True
            ).ids
        return ids
