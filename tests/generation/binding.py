"""The generation API through ctypes."""

import ctypes as c
import weakref
from enum import IntEnum

import numpy as np

from engine.binding import (
    TYPES,
    Counter,
    Status,
    as_tensors,
    lib,
    make_options,
    pointer_from,
    raise_failure,
)

Finish = IntEnum("Finish", "NONE STOP_TOKEN MAX_NEW_TOKENS MAX_LENGTH CANCELLED FAILED", start=0)
Callback = c.CFUNCTYPE(None, c.c_void_p, c.c_int32, c.c_void_p)


class TokenScore(c.Structure):
    _fields_ = (("token", c.c_int32), ("score", c.c_float))


MaskCallback = c.CFUNCTYPE(None, c.c_void_p, c.POINTER(c.c_uint32), c.c_size_t, c.c_void_p)
LogprobsCallback = c.CFUNCTYPE(None, c.c_void_p, c.POINTER(TokenScore), c.c_size_t, c.c_void_p)


class Generation(c.Structure):
    _fields_ = (
        ("struct_size", c.c_size_t),
        ("max_new_tokens", c.c_int64),
        ("temperature", c.c_float),
        ("top_k", c.c_int32),
        ("top_p", c.c_float),
        ("repetition_penalty", c.c_float),
        ("seed", c.c_uint64),
        ("stop_tokens", c.POINTER(c.c_int32)),
        ("stop_token_count", c.c_size_t),
        ("ignore_eos", c.c_int),
        ("on_token", Callback),
        ("on_finish", Callback),
        ("user", c.c_void_p),
        ("min_p", c.c_float),
        ("presence_penalty", c.c_float),
        ("frequency_penalty", c.c_float),
        ("num_beams", c.c_int32),
        ("logit_bias", c.POINTER(TokenScore)),
        ("logit_bias_count", c.c_size_t),
        ("on_mask", MaskCallback),
        ("on_logprobs", LogprobsCallback),
        ("top_logprobs", c.c_int32),
    )


SIGNATURES = {
    "rp_generator_load": "S tpp",
    "rp_generator_release": "- p",
    "rp_generator_decoder": "p p",
    "rp_generator_encoder": "p p",
    "rp_generator_vocabulary_size": "n p",
    "rp_generator_max_length": "n p",
    "rp_generator_is_in_place": "i p",
    "rp_generator_kv_cache_bytes": "n p",
    "rp_generator_kv_cache_used_bytes": "n p",
    "rp_generator_num_beams": "i p",
    "rp_generator_step": "S ppnpn",
    "rp_generator_sampling": "S pp",
    "rp_sequence_set_task": "S ptt",
    "rp_sequence_create": "S ppnp",
    "rp_sequence_fork": "S pp",
    "rp_sequence_release": "- p",
    "rp_sequence_append": "S ppn",
    "rp_sequence_truncate": "S pn",
    "rp_sequence_tokens": "n ppn",
    "rp_sequence_start": "S pp",
    "rp_sequence_wait": "S p",
    "rp_sequence_generate": "S pp",
    "rp_sequence_cancel": "- p",
    "rp_sequence_finish": "i p",
}
for name, signature in SIGNATURES.items():
    function = getattr(lib, name)
    function.restype = TYPES[signature[0]]
    function.argtypes = [TYPES[letter] for letter in signature[2:]]
    if signature[0] == "S":
        function.errcheck = raise_failure


def ids(tokens):
    return (c.c_int32 * len(tokens))(*tokens), len(tokens)


def generation(count, stop=(), on_token=None, on_finish=None, **fields):
    """`allowed()` lists the tokens that may come next, and `on_logprobs` gets a list of pairs."""
    if bias := fields.pop("logit_bias", None):
        fields |= {
            "logit_bias": (TokenScore * len(bias))(*bias.items()),
            "logit_bias_count": len(bias),
        }
    if allowed := fields.pop("allowed", None):

        def fill(_, mask, words, __):
            bits = np.packbits(np.isin(np.arange(32 * words), allowed()), bitorder="little")
            np.ctypeslib.as_array(mask, [words])[:] &= bits.view(np.uint32)

        fields["on_mask"] = MaskCallback(fill)
    if take := fields.pop("on_logprobs", None):
        fields["on_logprobs"] = LogprobsCallback(
            lambda _, scores, count, __: take([(s.token, s.score) for s in scores[:count]])
        )
    usual = {"struct_size": c.sizeof(Generation), "top_p": 1, "repetition_penalty": 1}
    made = Generation(max_new_tokens=count, **usual | fields)
    made.stop_tokens, made.stop_token_count = ids(stop)
    if on_token:
        made.on_token = Callback(lambda _, token, __: on_token(token))
    if on_finish:
        made.on_finish = Callback(lambda _, status, __: on_finish(Status(status)))
    return made


class Generator:
    def __init__(self, path, **settings):
        options = make_options(settings)
        try:
            self.handle = pointer_from(lib.rp_generator_load, bytes(path), options)
        finally:
            lib.rp_options_release(options)
        self.release = weakref.finalize(self, lib.rp_generator_release, self.handle)
        self.vocabulary = lib.rp_generator_vocabulary_size(self.handle)
        self.max_length = lib.rp_generator_max_length(self.handle)
        self.is_in_place = bool(lib.rp_generator_is_in_place(self.handle))

    def counters(self, part=lib.rp_generator_decoder):
        model = part(self.handle)
        return {counter.name: lib.rp_model_counter(model, counter) for counter in Counter}

    def kv_cache_bytes(self):
        used = lib.rp_generator_kv_cache_used_bytes(self.handle)
        return used, lib.rp_generator_kv_cache_bytes(self.handle)

    def sequence(self, prompt=(), source=None):
        sequence = Sequence(
            pointer_from(lib.rp_sequence_create, self.handle, *as_tensors(source or {}))
        )
        sequence.append(prompt)
        return sequence

    def step(self, *sequences):
        handles = (c.c_void_p * len(sequences))(*(sequence.handle for sequence in sequences))
        rows = np.full((len(sequences), self.vocabulary), np.nan, np.float32)
        lib.rp_generator_step(self.handle, handles, len(sequences), rows.ctypes.data, rows.size)
        return rows


class Sequence:
    def __init__(self, handle):
        self.handle = handle
        self.release = weakref.finalize(self, lib.rp_sequence_release, self.handle)
        self.generations = []  # they own the callbacks

    def fork(self):
        return Sequence(pointer_from(lib.rp_sequence_fork, self.handle))

    def append(self, tokens):
        lib.rp_sequence_append(self.handle, *ids(tokens))

    def set_task(self, language=None, task=None):
        lib.rp_sequence_set_task(self.handle, *(x and x.encode() for x in (language, task)))

    def truncate(self, length):
        lib.rp_sequence_truncate(self.handle, length)

    @property
    def tokens(self):
        tokens = (c.c_int32 * lib.rp_sequence_tokens(self.handle, None, 0))()
        lib.rp_sequence_tokens(self.handle, tokens, len(tokens))
        return list(tokens)

    @property
    def finish(self):
        return Finish(lib.rp_sequence_finish(self.handle))

    def _begin(self, function, count, settings):
        self.generations.append(generation(count, **settings))
        function(self.handle, c.byref(self.generations[-1]))

    def start(self, count, **settings):
        self._begin(lib.rp_sequence_start, count, settings)

    def generate(self, count, **settings):
        """Returns the new tokens."""
        before = len(self.tokens)
        self._begin(lib.rp_sequence_generate, count, settings)
        return self.tokens[before:]

    def wait(self):
        lib.rp_sequence_wait(self.handle)

    def cancel(self):
        lib.rp_sequence_cancel(self.handle)
