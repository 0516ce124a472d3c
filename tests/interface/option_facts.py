"""The keys and values that rp_options_set takes."""

from engine.binding import RepriseError, lib, make_options

SWITCHES = ["strict_shapes", "fuse", "portable", "self_check", "stepwise"]
VALUES = {
    "device": "auto cpu cuda cuda:1",
    "cache_dir": "folder",
    "memory_limit": "0 1000 500MB 2GiB",
    "precision": "fp32 tf32 fp16 bf16 fp8",
    "keep_float32": "node",
    "output": "y",
    "timeout_ms": "0 1000",
    "seed": "0 18446744073709551615",
    "manifest": "kernels.json",
    "backends": "reprise cublaslt cudnn cutlass triton cute external cublaslt,cudnn",
    "plan_for": "sm_80 sm_86 sm_120",
    "default_max_new_tokens": "1 64",
    "max_sequences": "1 1024",
    "max_length": "1 1000000",
} | dict.fromkeys(SWITCHES, "true false")


def option_facts(_):
    for key, values in VALUES.items():
        for value in values.split():
            try:
                lib.rp_options_release(make_options({key: value}))
            except RepriseError:
                continue
            yield f"{key} takes {value}"
