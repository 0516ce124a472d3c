"""Turns a caller's `allowed_tokens` into the bits that the engine asks for before each token."""

import operator
from collections.abc import Callable, Iterable

from . import _core
from .errors import BadRequestError

AllowedTokens = Callable[[list[int]], Iterable[int] | bytes]


class TokenMask:
    """It runs on the generator's thread, so it keeps an exception for the thread that reads."""

    def __init__(self, allowed: AllowedTokens, live: _core.LiveSequence, vocabulary: int) -> None:
        if not callable(allowed):
            raise TypeError(f"allowed_tokens is a function, not {type(allowed).__name__}")
        self.failure: BaseException | None = None
        self._allowed = allowed
        self._live = live  # which must outlast each call
        self._vocabulary = vocabulary
        self._new: list[int] = []

    def __call__(self, latest: int | None) -> bytes | None:
        try:
            if latest is not None:
                self._new.append(latest)
            return self._bits(self._allowed(self._new.copy()))
        except BaseException as error:
            self.failure = error
            return None

    def _bits(self, allowed: Iterable[int] | bytes) -> bytes:
        size = (self._vocabulary + 7) // 8
        if isinstance(allowed, bytes | bytearray):
            if len(allowed) < size:
                raise BadRequestError(
                    f"allowed_tokens gave {len(allowed)} bytes, but a bit for each token is {size}"
                )
            return bytes(allowed)
        if not isinstance(allowed, Iterable):
            raise TypeError(f"allowed_tokens gives ids or bytes, not {type(allowed).__name__}")
        bits = bytearray(size)
        for token in map(operator.index, allowed):
            if not 0 <= token < self._vocabulary:
                raise BadRequestError(f"the allowed token {token} is out of range")
            bits[token // 8] |= 1 << token % 8
        return bytes(bits)
