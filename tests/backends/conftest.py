from engine.conftest import kernel_cache, load_on

__all__ = ["kernel_cache", "load_on"]
