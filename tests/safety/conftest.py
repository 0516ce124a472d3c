from engine.conftest import device, kernel_cache, load, load_on  # noqa: F401
